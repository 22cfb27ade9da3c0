"""docs/permissions.md against the calls that are made. molecule tries its ClusterRole on a real API server."""

import re
from urllib.parse import urlsplit

from ansible_collections.mlfleet.ops.plugins.module_utils._aml.declared import parse_endpoints
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.verify import verify
from ansible_collections.mlfleet.ops.plugins.module_utils._gpu.objects import API_VERSIONS

from lab.azure.account import GROUP
from lab.azure.server import action_of
from tests.playbooks import ROOT
from tests.unit.aml.conftest import cloud, sample  # noqa: F401
from tests.unit.aml.support import LOAD, REGISTERED, blue, shop
from tests.unit.docs.pages import permissions

PAGE = (ROOT / "docs/permissions.md").read_text()


def test_the_huawei_policy_has_an_action_for_each_of_the_daemons_calls_and_no_other():
    rows = dict(re.findall(r"^\| `(\w+:\w+:\w+)` \| ([\w, ]+) \|", PAGE, re.MULTILINE))
    source = (ROOT / "roles/scaler/files/daemon/src/slurm_scaler/cloud/huawei.py").read_text()
    calls = {name.title().replace("_", "") for name in re.findall(r'\.(?:call|list_all)\(\s*"(\w+)"', source)}
    assert set(", ".join(rows.values()).split(", ")) == calls
    assert set(permissions("Huawei Cloud")["Statement"][0]["Action"]) == set(rows)


def test_the_cluster_role_has_each_kind_that_is_read_or_written():
    granted = {
        (rule["apiGroups"][0], name) for rule in permissions("Kubernetes")["rules"] for name in rule["resources"]
    }
    used = {(version.rpartition("/")[0], f"{kind.lower()}s") for kind, version in API_VERSIONS.items()}
    assert used - granted == {("apiregistration.k8s.io", "apiservices")}  # only the lab makes one


def documented(*services):
    return {action.lower() for service in services for action in permissions(service)["Actions"]}


def test_the_azure_roles_allow_a_deployments_whole_life(cloud, sample):  # noqa: F811
    requests = []
    cloud.azure.intercept = requests.append
    scaled = blue(
        file=str(sample), model={"name": "own"}, load=LOAD, autoscale={"min_instances": 1, "max_instances": 2}
    )
    declared = shop(scaled, traffic={"blue": 100}, alerts={"action_group": "on-call"})
    cloud.run(declared)
    verify(parse_endpoints([declared]), cloud.connect())
    cloud.run(shop(blue(state="absent"), traffic={"blue": 0}))
    cloud.run({"name": "shop", "state": "absent"})

    paths = [(request.method, urlsplit(request.target).path) for request in requests]
    needed = {action_of(method, path) for method, path in paths if path.startswith(GROUP) or "Insights" in path}
    assert documented("Azure Monitor") <= needed
    # Microsoft lists no action for this call, and the page says so.
    assert needed - documented("Azure", "Azure Monitor") == {
        "microsoft.machinelearningservices/workspaces/codes/versions/startpendingupload/action"
    }


def test_a_principal_with_no_right_to_azure_monitor_works_until_it_declares_some(cloud):  # noqa: F811
    cloud.azure.allowed_actions = {action for action in documented("Azure") if "insights" not in action}
    tuned = blue(**REGISTERED, load={**LOAD, "workers_per_instance": 25})
    declared = shop(tuned, traffic={"blue": 100})
    assert cloud.settles(declared).warnings == []
    assert "Microsoft.Insights/metrics/read" in verify(parse_endpoints([declared]), cloud.connect()).warnings[-1]
    assert "Microsoft.Insights/metricAlerts" in cloud.refuses(shop(alerts={"action_group": "on-call"}))
    scaled = shop({**tuned, "autoscale": {"min_instances": 1, "max_instances": 2}})
    assert "Microsoft.Insights/autoscalesettings" in cloud.refuses(scaled)
    assert cloud.run(shop(state="absent")).changes == ["delete shop"]
