"""docs/permissions.md against the calls that are made. molecule tries its ClusterRole on a real API server."""

import re
from urllib.parse import urlsplit

from ansible_collections.mlfleet.ops.plugins.module_utils._gpu.objects import API_VERSIONS

from lab.azure.account import WORKSPACE
from tests.playbooks import ROOT
from tests.unit.aml.conftest import cloud, sample  # noqa: F401
from tests.unit.aml.support import LOAD, blue, shop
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


def action_for(request):
    """Resource Manager's rule: the path's types without its names, then the verb."""
    steps = urlsplit(request.target).path.removeprefix(WORKSPACE).lower().split("/")[1:]
    verb = {"GET": "read", "PUT": "write", "DELETE": "delete", "POST": "action"}[request.method]
    return "/".join(["microsoft.machinelearningservices/workspaces", *steps[::2], verb])


def test_the_azure_role_allows_a_deployments_whole_life(cloud, sample):  # noqa: F811
    requests = []
    cloud.azure.intercept = requests.append
    cloud.run(shop(blue(file=str(sample), load=LOAD, max_instances=2), traffic={"blue": 100}))
    cloud.run(shop(blue(state="absent"), traffic={"blue": 0}))
    cloud.run({"name": "shop", "state": "absent"})

    needed = {action_for(request) for request in requests if request.target.startswith(WORKSPACE)}
    missing = needed - {action.lower() for action in permissions("Azure")["Actions"]}
    # Microsoft lists no action for this call, and the page says so.
    assert missing == {"microsoft.machinelearningservices/workspaces/codes/versions/startpendingupload/action"}
