"""What a run prints of its changes, on both versions of ansible-core. The dashboard's module stands for all."""

import json
import re

import pytest

from lab import grafana, web

HOSTS = {"all": {"hosts": {"here": {"ansible_connection": "local"}}}}
LISTED = r"TASK \[Publish\] \*+\n{heading} on here:\n  - create .*folder.*\n  - create .*dashboard"


@pytest.fixture
def server():
    return grafana.Grafana()


@pytest.fixture
def publish(run, server, tmp_path):
    def publish(*options, strategy="linear", tasks=None, **how):
        one_task = {"name": "Publish", "mlfleet.ops.scaler_dashboard": {"cluster": "lab", "grafana": publish.grafana}}
        one_play = {"hosts": "all", "gather_facts": False, "strategy": strategy, "tasks": tasks or [one_task]}
        (tmp_path / "play.yml").write_text(json.dumps([one_play]))
        python = "{{ ansible_playbook_python }}"
        return run(tmp_path / "play.yml", HOSTS, *options, ansible_python_interpreter=python, **how).output

    with web.serve(server.handle) as port:
        publish.grafana = {"url": f"http://127.0.0.1:{port}{grafana.SUB_PATH}", "token": grafana.TOKEN}
        yield publish


def test_changes_are_listed_under_their_task_and_no_diff_is_shown_unasked(publish):
    heading = "A run without --check would make these changes"
    assert re.search(LISTED.format(heading=heading), publish("--check", strategy="free"))
    output = publish()
    assert re.search(LISTED.format(heading="Changes"), output)
    assert "+++" not in output


def test_changes_are_listed_for_each_item_of_a_loop_and_for_every_attempt(publish):
    arguments = {"cluster": "lab", "grafana": {**publish.grafana, "folder": "{{ item }}"}}
    looped = {"mlfleet.ops.scaler_dashboard": arguments, "loop": ["A", "B"]}
    arguments = {"cluster": "lab", "grafana": {**publish.grafana, "folder": "C"}}
    repeated = {
        "mlfleet.ops.scaler_dashboard": arguments,
        "register": "done",
        "until": "done.attempts == 2",
        "delay": 0,
    }
    output = publish(tasks=[looped, repeated])
    assert [folder for folder in "ABC" if not re.search(rf"  - create .*folder.*{folder}", output)] == []
    assert "+++" not in output


def test_a_failure_names_what_was_changed_before_it_as_text(publish, server):
    server._save = lambda _body: web.Response.json({"message": "the disk is full"}, 500)
    error = publish(succeeds=False).partition("[ERROR]")[2].partition("fatal:")[0]
    assert re.search(r"the disk is full.*\nChanges on here, before the failure:\n  - create .*folder", error)
