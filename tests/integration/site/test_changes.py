"""What a run prints of its changes, on both versions of ansible-core. The dashboard's module stands for all."""

import json
import re

import pytest

from lab import grafana, web

HOSTS = {"all": {"hosts": {"here": {"ansible_connection": "local"}}}}
LISTED = r"TASK \[Publish\] \*+\n{heading} on here:\n  - create .*folder.*\n  - create .*dashboard"


@pytest.fixture
def publish(run, tmp_path):
    with web.serve(grafana.Grafana().handle) as port:

        def publish(*options, strategy="linear"):
            arguments = {
                "cluster": "lab",
                "grafana": {"url": f"http://127.0.0.1:{port}{grafana.SUB_PATH}", "token": grafana.TOKEN},
            }
            tasks = [{"name": "Publish", "mlfleet.ops.scaler_dashboard": arguments}]
            one_play = {"hosts": "all", "gather_facts": False, "strategy": strategy, "tasks": tasks}
            (tmp_path / "play.yml").write_text(json.dumps([one_play]))
            python = "{{ ansible_playbook_python }}"
            return run(tmp_path / "play.yml", HOSTS, *options, ansible_python_interpreter=python).output

        yield publish


def test_changes_are_listed_under_their_task_and_no_diff_is_shown_unasked(publish):
    heading = "A run without --check would make these changes"
    assert re.search(LISTED.format(heading=heading), publish("--check", strategy="free"))
    output = publish()
    assert re.search(LISTED.format(heading="Changes"), output)
    assert "+++" not in output
