"""The role as a user runs it, on two hosts that have converged."""

import json

import pytest

from lab.workspace import wait_for
from tests.playbooks import play

PLAYBOOK = "playbooks/tfs_logging.yml"
FIRST_ONLY = ("--limit", "serving-a")


def identity(host):
    container = host.inspect()
    return container["Id"], container["State"]["StartedAt"]


def answers(host):
    return host.predict(x=[2.0]) == {"outputs": [3.0]}


def builds(host):
    return {path: path.stat().st_mtime_ns for path in host.folder.glob("lib/builds/*/work/build.log")}


def test_both_hosts_were_served_by_one_build(first, second):
    assert (len(builds(first)), builds(second)) == (1, {})
    assert first.containers() == second.containers() == ["rank"]


def test_a_prediction_is_a_line_in_beijing_time(first, second):
    for host in (first, second):
        assert host.predict(x=[1.0, 5.0], city=["上海"]) == {"outputs": [2.5, 4.5]}
        line = json.loads(host.logged()[-1])
        assert line["time"].endswith("+08:00")
        assert (line["model"], line["experiment"], line["version"]) == ("rank_A_", "_A_", 1)
        assert (line["inputs"]["city"]["values"], line["outputs"]["y"]["values"]) == (["上海"], [2.5, 4.5])
        assert (host.folder / "log/rank").stat().st_mode & 0o007 == 0


def test_verify_passes_and_the_summary_counts_the_lines(first, tmp_path):
    assert "error" in first.predict(city=["no x"])
    task = {"mlfleet.ops.tfs_logs_info": {"path": str(first.folder / "log/rank")}}
    plays = [{"import_playbook": "mlfleet.ops.verify"}, {"hosts": "tf_serving", "gather_facts": False, "tasks": [task]}]
    (tmp_path / "look.yml").write_text(json.dumps(plays))
    run = play(tmp_path / "look.yml", *FIRST_ONLY, "-v")
    assert not run.changed
    assert run.says("others 1/100000, _A_ 1/1, _B_ off")
    assert run.says("errors: 1")
    assert run.says(f"lines: {len(first.logged())}")


def test_a_rate_changes_with_no_restart(first, tmp_path):
    def logs_b():
        assert first.predict("rank_B_", x=[2.0]) == {"outputs": [3.0]}
        return "rank_B_" in first.logged()[-1]

    before = identity(first)
    assert not logs_b()
    (tmp_path / "TfsModel.properties").write_bytes(
        "# 比例\r\nothers=99999\r\nmodels=_A_,_B_\r\n_A_=0\r\n_B_=0\r\n".encode("gbk")
    )
    variables = {"tfs_logging_sampling": {}, "tfs_logging_sampling_file": str(tmp_path / "TfsModel.properties")}
    assert play(PLAYBOOK, *FIRST_ONLY, "--diff", **variables).says("-_B_=off +_B_=0")
    wait_for("the new rate", logs_b, 10)
    assert identity(first) == before


def test_a_broken_build_touches_nothing_and_is_not_retried(first, second):
    before = identity(first), identity(second)
    command = 'echo "ERROR: no way through $https_proxy with $TFS_JOBS jobs"; exit 1'
    build = {"command": command, "jobs": 3, "proxy": "http://me:marker-secret@127.0.0.1:9"}
    variables = {"tfs_logging_build": "{{ lab_build | combine(broken) }}", "broken": build}
    run = play(PLAYBOOK, "-vvv", succeeds=False, **variables)
    assert run.says("no way through http://me:********@127.0.0.1:9 with 3 jobs")
    assert "marker-secret" not in run.output
    attempted = builds(first)
    assert play(PLAYBOOK, succeeds=False, **variables).says("This build failed before")
    assert builds(first) == attempted
    assert (identity(first), identity(second)) == before
    assert answers(first)
    assert "[serving-b" not in run.output


def test_a_broken_image_touches_nothing_and_is_not_retried(first, second, tmp_path):
    before = identity(first), identity(second)
    (tmp_path / "server").write_text("#!/bin/sh\necho started >>/starts/count; kill -ILL $$\n")
    variables = {
        "tfs_logging_build": {},
        "tfs_logging_binary": {"path": str(tmp_path / "server")},
        "tfs_logging_servers": [
            f"{{{{ lab_rank | combine({{'volumes': ['{tmp_path}:/starts']}}, list_merge='append') }}}}"
        ],
    }
    run = play(PLAYBOOK, succeeds=False, **variables)
    assert run.says("nothing was switched: it exited with status 132 (illegal instruction")
    assert play(PLAYBOOK, succeeds=False, **variables).says("This rollout failed before")
    assert (tmp_path / "count").read_text() == "started\n"
    assert (identity(first), identity(second)) == before
    assert answers(first)
    assert first.containers() == ["rank"]
    assert "[serving-b" not in run.output


@pytest.fixture
def hooks(tmp_path):
    """Each notes which container has the server's name."""
    inspect = "podman --url unix://{{ tfs_logging_engine_socket }} ps --no-trunc --quiet --filter name=^rank$"
    for moment in ("before", "after"):
        (tmp_path / f"{moment}.yml").write_text(json.dumps([{"shell": f"{inspect} >>{tmp_path}/seen"}]))
    return {f"tfs_logging_{moment}_switch": str(tmp_path / f"{moment}.yml") for moment in ("before", "after")}


def test_a_revert_needs_no_build_and_hooks_surround_the_switch(first, hooks, tmp_path):
    original, built = first.inspect(), builds(first)
    servers = ["{{ lab_rank | combine({'env': {'TOKEN': token}}) }}"]
    changes = {"tfs_logging_timezone": "Asia/Kolkata", "tfs_logging_servers": servers, "token": "marker-secret"}
    run = play(PLAYBOOK, *FIRST_ONLY, "--diff", "-vvv", **changes, **hooks)
    assert "marker-secret" not in run.output
    assert (tmp_path / "seen").read_text().split() == [original["Id"], first.inspect()["Id"]]
    assert answers(first)
    assert json.loads(first.logged()[-1])["time"].endswith("+05:30")

    assert not play(PLAYBOOK, *FIRST_ONLY, "-v").says("make localhost/tfs-logging")
    assert (first.inspect()["Image"], builds(first)) == (original["Image"], built)


def test_a_rule_fails_verify_only_if_no_host_has_its_model():
    def verify(models, hosts="tf_serving", **how):
        servers = [f"{{{{ lab_rank | combine({{'models': {models}}}) }}}}"]
        return play("playbooks/verify.yml", "--limit", hosts, tfs_logging_servers=servers, **how)

    verify("['rank_A_' if inventory_hostname == 'serving-a' else 'rank_B_']")
    assert verify("['rank_A_']", "serving-a").says("The rule _B_ matches none")
    assert verify("['rank_A_']", succeeds=False).says("rules: _B_ matches no model on any host")
