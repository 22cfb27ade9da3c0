"""One site's life, in order. `play` fails on any deprecation warning."""

import json

import pytest

from lab.huawei.account import SECRET_KEYS
from tests.playbooks import play

HOSTS = {"slurm-master.example.com", "tke-prod", "testml", "serving-1.example.com", "serving-2.example.com"}
ROLES = ("scaler", "gpu_monitoring", "aml_endpoint", "tfs_logging")


@pytest.fixture
def loudly(secrets):
    def run(repository, playbook, *options, **variables):
        done = repository.play(f"mlfleet.ops.{playbook}", "--diff", "-vvv", *options, **variables)
        assert [secret for secret in secrets if secret in done.output] == []
        assert set(done.recap) == HOSTS
        return done

    return run


def changed_hosts(run):
    return {host for host, counts in run.recap.items() if counts["changed"]}


def test_check_mode_finds_work_everywhere_and_writes_nothing(newest, loudly):
    assert changed_hosts(loudly(newest, "site", "--check")) == HOSTS
    play(*(f"molecule/{role}/side_effect.yml" for role in ROLES))


def test_the_first_run_need_not_wait_for_the_build(pinned, serving, loudly):
    assert changed_hosts(loudly(pinned, "site", tfs_logging_wait_for_build=False)) == HOSTS
    [build] = serving[0].containers()
    assert (build.startswith("tfs-build-"), serving[1].containers()) == (True, [])
    assert "_A_=9999" in (serving[1].folder / "lib/config/TfsModel.properties").read_text()


def test_a_commit_changes_every_part_and_the_build_is_rolled_out(pinned, newest, serving, loudly):
    (serving[0].folder / "lib/cache/go-on").touch()
    access_key, secret_key = list(SECRET_KEYS.items())[1]
    pinned.edit("group_vars/slurm_master/vault.yml", {"vault_huawei_ak": access_key, "vault_huawei_sk": secret_key})
    pinned.edit("host_vars/tke-prod.yml", {"gpu_monitoring_autoscalers": [{"max_replicas": 3}]})
    pinned.edit("group_vars/aml_workspaces/vault.yml", {"vault_model_token": "marker-secret-4"})
    pinned.edit("group_vars/tf_serving.yml", {"tfs_logging_sampling": {"models": {"_A_": "1/1"}}})
    assert changed_hosts(loudly(newest, "site")) == HOSTS
    for host in serving:
        assert host.predict(x=[2.0]) == {"outputs": [3.0]}
        assert json.loads(host.logged()[-1])["time"].endswith("+08:00")


def test_the_next_run_changes_nothing_in_few_tasks(pinned, loudly):
    run = loudly(pinned, "site")
    assert changed_hosts(run) == set()
    assert max(counts["ok"] for counts in run.recap.values()) <= 6


@pytest.mark.parametrize("controller", ["pinned", "newest"])
def test_verify_reports_all_four_outcomes(request, controller, loudly):
    run = loudly(request.getfixturevalue(controller), "verify")
    assert changed_hosts(run) == set()
    assert [role for role in ROLES if not run.says(f"PASS {role} on")] == []
    assert run.says("ok my-endpoint/blue scoring: scores its sample request")
    assert run.says("5 of 5 passed")
