"""The role against real inference servers. The tests share one lab, and run in order."""

import shutil

import pytest

from lab.azure import account, story
from lab.azure.site import DEPLOYMENT, FILES, SAMPLE, AzureSite, endpoint
from lab.workspace import Workspace
from tests.playbooks import play

PLAYBOOK = "playbooks/aml_endpoint.yml"


@pytest.fixture(scope="module")
def site():
    return AzureSite(Workspace.current())


def statuses(report):
    return {row["status"]: row["count"] for row in report["statuses"]}


def test_a_second_run_sends_no_write(site):
    before = site.observations()["writes"]
    assert before.count("PUT /onlineEndpoints/my-endpoint/deployments/blue") == 1
    assert not play(PLAYBOOK).changed
    assert site.observations()["writes"] == before


def test_defaults_refuse_and_concurrency_alone_queues_and_sizing_serves(site):
    reports = story.compare(site)
    print(story.table(reports))
    defaults, queued, sized = reports.values()
    assert statuses(defaults)[429] > defaults["served"]
    assert statuses(queued) == {200: 50}
    assert statuses(sized) == {200: 200}
    workers = site.observations()["workers"]
    assert workers["concurrency-only/deployments/blue"] == [1]
    assert workers["my-endpoint/deployments/blue"] == [25]


def test_verify_scores_the_sample():
    assert play("playbooks/verify.yml", "-v", "--limit=aml_workspaces").says("scores its sample request")


def test_the_load_check_explains_the_429s():
    check = {"endpoint": "defaults", "deployment": "blue", "callers": 10, "requests": 20, "request_file": SAMPLE}
    assert play("playbooks/aml_load_check.yml", succeeds=False, aml_endpoint_load_check=check).says("429 (overloaded")


def test_a_deployment_that_fails_its_gate_gets_no_traffic_until_it_is_mended(site):
    green = {**DEPLOYMENT, "name": "green", "gate": {"callers": 8, "requests": 16, "request_file": SAMPLE}}
    declared = {"name": "defaults", "deployments": [green], "traffic": {"green": 100}}

    def traffic():
        return site.task("aml_endpoint_info", name="defaults")["endpoints"][0]["traffic"]

    assert play(PLAYBOOK, succeeds=False, aml_endpoint_endpoints=[declared]).says("green failed its gate")
    assert traffic() == {"blue": 100}

    green["load"] = {"seconds_per_request": 0.5, "concurrent_clients": 8, "cpu_fraction": 0.05}
    declared["deployments"].append({"name": "blue", "state": "absent"})
    play(PLAYBOOK, aml_endpoint_endpoints=[declared])
    assert traffic() == {"green": 100}
    (left,) = site.task("aml_deployment_info", endpoint="defaults", log_lines=5)["deployments"]
    assert (left["name"], left["worker_count"]) == ("green", 4)
    assert "POST /score" in left["log"]


def test_a_script_that_crashes_shows_its_log_and_no_secret(tmp_path):
    shutil.copytree(FILES, tmp_path / "sample")
    script = "import os\ndef init():\n    raise OSError('no store at ' + os.environ['STORE'])\ndef run(data): ...\n"
    (tmp_path / "sample/code/score.py").write_text(script)
    file = str(tmp_path / "sample/blue-deployment.yml")
    broken = endpoint("broken", file=file, environment_variables={"STORE": "hunter2-hunter2"})
    run = play(PLAYBOOK, "-vvv", "--diff", succeeds=False, aml_endpoint_endpoints=[broken])
    assert run.says("ResourceNotReady")
    assert run.says("no store at $STORE")
    assert "hunter2" not in run.output
    assert account.SECRET not in run.output


def test_absent_stops_the_servers(site):
    names = ("defaults", "concurrency-only", "broken", "my-endpoint")
    play(PLAYBOOK, aml_endpoint_endpoints=[{"name": name, "state": "absent"} for name in names])
    assert site.observations()["workers"] == {}
