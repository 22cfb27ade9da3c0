"""The role against real inference servers.

The tests count requests that a barrier holds in the model. Speed is measured in benchmarks/aml_endpoint.py.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._aml import info, load_check
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError

from lab.azure import account
from lab.azure.site import CONCURRENCY_ONLY, DEPLOYMENT, LOAD, AzureSite, endpoint
from lab.workspace import Workspace, wait_for
from tests.playbooks import ROOT, play
from tests.unit.aml.support import PRINCIPAL
from tests.unit.docs.pages import blocks

HERE = Path(__file__).parent
SITE = AzureSite(Workspace.current())
# The time that a request is held at the barrier counts towards its timeout.
LONG_TIMEOUT = {"request_timeout_ms": 180_000}
HELD = {"code_configuration": {"code": str(HERE.parent / "barrier")}, "request_settings": LONG_TIMEOUT}


@dataclass
class Barrier:
    folder: Path

    @property
    def request(self):
        return {"barrier": str(self.folder)}

    @property
    def max_at_once(self):
        return max((int(path.name.rpartition("-")[2]) for path in self.folder.glob("at-once-*")), default=0)

    def hold(self, send, deployment, callers, workers):
        """Runs `send`. No request is served until every caller's first has arrived and every worker is busy."""

        def full():
            return self.max_at_once >= workers and SITE.observations()["arrived"][deployment] >= callers

        with ThreadPoolExecutor(1) as pool:
            sending = pool.submit(send)
            try:
                wait_for(f"{callers} callers and {workers} busy workers", lambda: sending.done() or full(), 300)
            finally:
                (self.folder / "released").touch()
            return sending.result()


@pytest.fixture
def barrier(tmp_path_factory):
    return Barrier(tmp_path_factory.mktemp("barrier"))


def workers_of(name):
    return {path.rpartition("/")[2]: counts for path, counts in SITE.observations()["workers"].items() if name in path}


def test_the_labs_endpoint_was_written_once_and_a_second_run_sends_no_write(declare):
    before = SITE.observations()["writes"]
    assert before.count("PUT /onlineEndpoints/my-endpoint/deployments/blue") == 1
    assert workers_of("my-endpoint") == {"blue": [25]}
    assert declare(endpoint("my-endpoint", load=LOAD)).changes == []
    assert SITE.observations()["writes"] == before


def test_verify_scores_the_sample():
    assert play("playbooks/verify.yml", "-v", "--limit=aml_workspaces").says("scores its sample request")


def test_azures_defaults_refuse_all_but_two_callers_and_the_load_check_says_why(declare, name, barrier):
    declare(endpoint(name, **HELD))
    check = {"endpoint": name, "deployment": "blue", "callers": 50, "requests": 50, "request": barrier.request}
    run = barrier.hold(
        lambda: play("playbooks/aml_load_check.yml", succeeds=False, aml_endpoint_load_check=check),
        f"{name}/deployments/blue",
        callers=50,
        workers=1,
    )
    assert run.says("2 of 50 requests were served")
    assert run.says("48 of 50 requests got 429 (overloaded")


@pytest.mark.parametrize(
    ("settings", "requests", "at_once"),
    [({"request_settings": CONCURRENCY_ONLY | LONG_TIMEOUT}, 50, 1), ({"load": LOAD}, 200, 25)],
    ids=["concurrency-only", "sized"],
)
def test_concurrency_alone_queues_and_sizing_serves_in_parallel(
    arm, declare, name, barrier, settings, requests, at_once
):
    declare(endpoint(name, **HELD | settings))
    check = load_check.LoadCheck(callers=50, requests=requests, request=barrier.request)
    report = barrier.hold(lambda: load_check.run(arm, name, None, check), f"{name}/deployments/blue", 50, at_once)
    assert [status for status, _seconds in report.answers] == [200] * requests
    assert (barrier.max_at_once, workers_of(name)) == (at_once, {"blue": [at_once]})


def test_a_deployment_that_fails_its_gate_gets_no_traffic_until_it_is_fixed(arm, declare, name, barrier, tmp_path):
    declare(endpoint(name, **HELD))
    gate = {"callers": 8, "requests": 8, "request": barrier.request}
    green = {**DEPLOYMENT, **HELD, "name": "green", "gate": gate}
    declared = {"name": name, "deployments": [green], "traffic": {"green": 100}}
    with pytest.raises(RefusalError, match=r"(?s)green failed its gate.*6 of 8 requests got 429"):
        barrier.hold(lambda: declare(declared), f"{name}/deployments/green", callers=8, workers=1)
    assert info.endpoints(arm, name)[0]["traffic"] == {"blue": 100}

    green["load"] = {**LOAD, "concurrent_clients": 8}
    declared["deployments"].append({"name": "blue", "state": "absent"})
    (barrier.folder / "released").unlink()
    variables = {
        "aml_endpoint_endpoints": [declared],
        "aml_endpoint_state_dir": str(tmp_path / "state"),
        "aml_endpoint_load_check": {"endpoint": name, **gate},
        "result_file": str(tmp_path / "result.json"),
    }
    run = barrier.hold(lambda: play(HERE / "roll_out_and_inspect.yml", **variables), f"{name}/deployments/green", 8, 4)
    assert run.says(f"- load-check {name}/green: 8 of 8 requests served to 8 caller(s)")
    assert run.says(f"- update {name}: traffic - delete {name}/blue")
    assert run.says(f"{name}/green has 1 instance(s). With 4 worker(s) on each")
    assert run.says("8 of 8 requests were served")
    found = json.loads((tmp_path / "result.json").read_text())
    assert found["endpoints"][0]["traffic"] == {"green": 100}
    (left,) = found["deployments"]
    assert (left["name"], left["worker_count"]) == ("green", 4)
    assert "POST /score" in left["log"]

    assert workers_of(name) == {"green": [4]}
    declare({"name": name, "state": "absent"})
    assert workers_of(name) == {}


def test_a_script_that_crashes_shows_its_log_and_no_secret(name, tmp_path):
    (tmp_path / "code").mkdir()
    script = "import os\ndef init():\n    raise OSError('no store at ' + os.environ['STORE'])\ndef run(data): ...\n"
    (tmp_path / "code/score.py").write_text(script)
    code = {"code": str(tmp_path / "code")}
    broken = endpoint(name, code_configuration=code, environment_variables={"STORE": "hunter2-hunter2"})
    variables = {"aml_endpoint_endpoints": [broken], "aml_endpoint_state_dir": str(tmp_path / "state")}
    run = play("playbooks/aml_endpoint.yml", "-vvv", "--diff", succeeds=False, **variables)
    assert run.says("ResourceNotReady")
    assert run.says("no store at $STORE")
    assert run.says(f"before the failure: - create {name}")
    assert "hunter2" not in run.output
    assert account.SECRET not in run.output


def test_one_bad_endpoint_fails_validation_alone_and_stops_no_other_in_a_run(arm, name):
    endpoints = [{"name": "bad", "trafic": {}}, {"name": name}]
    for options, created in ((["--tags=validate"], 0), ([], 1)):
        run = play("site.yml", "--limit=aml_workspaces", *options, succeeds=False, aml_endpoint_endpoints=endpoints)
        assert run.says("bad: endpoints[0].trafic is not a setting; did you mean traffic?")
        assert len(info.endpoints(arm, name)) == created


def test_the_manuals_playbook_for_the_modules_runs_as_it_is(tmp_path):
    [block] = (block for block in blocks(ROOT / "docs/aml_endpoint.md") if "module_defaults" in block.text)
    (tmp_path / "hosts").write_text("[aml_workspaces]\ntestml\n")
    (tmp_path / "modules.yml").write_text(block.text)
    connection = {
        "aml_endpoint_workspace": SITE.workspace.facts["aml_workspace"],
        "aml_endpoint_credentials": vars(PRINCIPAL),
    }
    # Ansible would look for a Python on this path, and not find the one that has the SDK.
    run = play(
        tmp_path / "modules.yml", "-v", inventory=tmp_path / "hosts", env={"PATH": "/usr/bin:/bin"}, **connection
    )
    assert run.says("name: blue")
