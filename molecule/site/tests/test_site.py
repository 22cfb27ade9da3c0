"""One site's life. Each stage is a fixture that needs the one before, so any test also runs by itself.

`play` fails on any deprecation warning.
"""

import json
import re

import pytest

from lab.huawei.account import SECRET_KEYS
from tests.playbooks import play

HOSTS = {"slurm-master.example.com", "tke-prod", "testml", "serving-1.example.com", "serving-2.example.com"}
WITH_BUILD_HOST = {*HOSTS, "builder.example.com"}
ROLES = ("scaler", "gpu_monitoring", "aml_endpoint", "tfs_logging")


@pytest.fixture(scope="module")
def run(secrets):
    """With all the output that Ansible can give, none of which may hold a secret."""

    def run(repository, playbook, *options, **variables):
        done = repository.play(f"mlfleet.ops.{playbook}", "-vvv", *options, **variables)
        assert [secret for secret in secrets if secret in done.output] == []
        assert set(done.recap) == HOSTS
        return done

    return run


def changed_hosts(run):
    return {host for host, counts in run.recap.items() if counts["changed"]}


def hosts_with_a_list(run, heading):
    return set(re.findall(rf"^{heading} on (\S+):\n  - ", run.output, re.MULTILINE))


@pytest.fixture(scope="module")
def checked(run, newest):
    done = run(newest, "site", "--check", "--diff")
    # These fail if anything was written.
    play("molecule/shared/master_untouched.yml", *(f"molecule/{role}/side_effect.yml" for role in ROLES[1:]))
    return done


@pytest.fixture(scope="module")
def installed(checked, run, pinned, serving):
    done = run(pinned, "site", tfs_logging_wait_for_build=False)
    rates = (serving[1].folder / "lib/config/TfsModel.properties").read_text()
    return done, [host.containers() for host in serving], rates


@pytest.fixture(scope="module")
def changed(installed, run, pinned, newest, serving):
    (serving[0].folder / "lib/cache/go-on").touch()
    access_key, secret_key = list(SECRET_KEYS.items())[1]
    pinned.edit("group_vars/slurm_master/vault.yml", {"vault_huawei_ak": access_key, "vault_huawei_sk": secret_key})
    pinned.edit("host_vars/tke-prod.yml", {"gpu_monitoring_autoscalers": [{"max_replicas": 3}]})
    pinned.edit("group_vars/aml_workspaces/vault.yml", {"vault_model_token": "marker-secret-4"})
    pinned.edit("group_vars/tf_serving.yml", {"tfs_logging_sampling": {"models": {"_A_": "1/1"}}})
    return run(newest, "site", "--diff")


def test_check_mode_finds_work_everywhere_and_writes_nothing(checked):
    assert changed_hosts(checked) == HOSTS
    assert hosts_with_a_list(checked, "A run without --check would make these changes") == WITH_BUILD_HOST


def test_the_first_run_lists_its_changes_without_diff_and_need_not_wait_for_the_build(installed):
    done, [[build], other_hosts_containers], rates = installed
    assert (changed_hosts(done), hosts_with_a_list(done, "Changes")) == (HOSTS, WITH_BUILD_HOST)
    assert (build.startswith("tfs-build-"), other_hosts_containers) == (True, [])
    assert "_A_=9999" in rates


def test_a_commit_changes_every_part_and_the_build_is_rolled_out(changed, serving):
    assert (changed_hosts(changed), hosts_with_a_list(changed, "Changes")) == (HOSTS, WITH_BUILD_HOST)
    for host in serving:
        assert host.predict(x=[2.0]) == {"outputs": [3.0]}
        assert json.loads(host.logged()[-1])["time"].endswith("+08:00")


@pytest.mark.usefixtures("changed")
def test_the_next_run_changes_nothing_in_few_tasks(run, pinned):
    done = run(pinned, "site", "--diff")
    assert changed_hosts(done) == hosts_with_a_list(done, "Changes") == set()
    assert max(counts["ok"] for counts in done.recap.values()) <= 6


@pytest.mark.usefixtures("changed")
@pytest.mark.parametrize("controller", ["pinned", "newest"])
def test_verify_reports_all_four_outcomes(request, controller, run):
    done = run(request.getfixturevalue(controller), "verify", "--diff")
    assert changed_hosts(done) == set()
    assert [role for role in ROLES if not done.says(f"PASS {role} on")] == []
    assert done.says("ok my-endpoint/blue scoring: scores its sample request")
    assert done.says("5 of 5 passed")
