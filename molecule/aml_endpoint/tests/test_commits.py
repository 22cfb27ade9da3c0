"""Commits, good and bad, while callers keep sending requests to real inference servers."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest
import requests
from ansible_collections.mlfleet.ops.plugins.module_utils._aml import info
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.arm import Arm
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.documents import traffic_of
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError

from lab.azure.site import DEPLOYMENT, LOAD
from lab.workspace import Workspace, wait_for
from tests.playbooks import ROOT, play
from tests.unit.aml.support import PRINCIPAL

CALLERS = 2
SAMPLE = {"data": [1, 4, 9]}
GATE = {"callers": 4, "requests": 8, "request": SAMPLE, "expect": {"sum": 14}}
# More requests than callers, so that a hold cannot pass on those that were under way when it began.
CANARY = {"steps": [10, 50], "hold_seconds": 2, "min_requests": CALLERS + 1, "max_p95_seconds": 120}
BLUE, TEN, HALF, GREEN = {"blue": 100}, {"blue": 90, "green": 10}, {"blue": 50, "green": 50}, {"green": 100}

SCRIPT = """
import json, time

def init(): ...

def run(raw_data):
    request = json.loads(raw_data)
    time.sleep(0.1)
    {fault}
    return dict(sum=sum(request["data"]), version={version!r})
"""
FAULTS = {
    "old": "",
    "new": "",
    "raises": "raise KeyError('the new feature')",
    "wrong": "request['data'].pop()",
    # Each live request says what share green has. That stands for a fault which shows only under load.
    "fragile": "assert request.get('share', 0) < 50, 'too many connections'",
}


@dataclass
class Callers:
    """Each sends its next request when the last is answered, and none is retried."""

    arm: Arm
    endpoint: str
    answers: list = field(default_factory=list)  # the traffic before each, and the version that answered or a fault
    before_request: object = lambda traffic: None

    @contextmanager
    def calling(self):
        stop = threading.Event()
        with ThreadPoolExecutor(CALLERS) as pool:
            self._calls = [pool.submit(self._call, stop) for _caller in range(CALLERS)]
            try:
                self.wait_for_more()
                yield self
                self.wait_for_more()
            finally:
                stop.set()
                for call in self._calls:
                    call.result()

    def wait_for_more(self):
        enough = len(self.answers) + 3 * CALLERS
        wait_for("live requests", lambda: len(self.answers) >= enough or any(call.done() for call in self._calls), 300)

    @property
    def outcomes(self):
        return {outcome for _traffic, outcome in self.answers}

    @property
    def last(self):
        return self.answers[-1]

    def _call(self, stop):
        path = self.arm.workspace.path(self.endpoint)
        key = {"Authorization": f"Bearer {self.arm.call('POST', f'{path}/listKeys')['primaryKey']}"}
        with requests.Session() as session:
            session.trust_env, session.verify = False, self.arm.workspace.ca_file
            while not stop.is_set():
                live = self.arm.call("GET", path)
                self.before_request(traffic := traffic_of(live))
                request = {**SAMPLE, "share": traffic.get("green", 0)}
                answer = session.post(live["properties"]["scoringUri"], json=request, headers=key, timeout=300)
                is_right = answer.status_code == 200 and answer.json()["sum"] == 14
                self.answers.append((traffic, answer.json()["version"] if is_right else answer.status_code))


@pytest.fixture
def deployment(tmp_path):
    def deployment(name, version):
        folder = tmp_path / name
        folder.mkdir(exist_ok=True)
        (folder / "score.py").write_text(SCRIPT.format(fault=FAULTS[version], version=version))
        return {
            **DEPLOYMENT,
            "name": name,
            "code_configuration": {"code": str(folder)},
            "load": {**LOAD, "seconds_per_request": 0.1, "concurrent_clients": 4},
            "request_settings": {"request_timeout_ms": 180_000},  # other suites share the machine
            "gate": GATE,
        }

    return deployment


@pytest.fixture
def callers(arm, declare, name, deployment):
    declare({"name": name, "deployments": [deployment("blue", "old")], "traffic": BLUE})
    return Callers(arm, name)


@pytest.fixture
def to_green(name, deployment):
    def to_green(version):
        deployments = [{"name": "blue", "state": "absent"}, deployment("green", version)]
        return {"name": name, "deployments": deployments, "traffic": GREEN, "canary": CANARY}

    return to_green


def deployments_of(arm, name):
    return sorted(item["name"] for item in info.deployments(arm, name, None, 0))


def test_a_good_commit_is_proved_and_then_served(arm, name, callers, deployment, tmp_path):
    declared = {"name": name, "deployments": [deployment("blue", "new")]}
    with callers.calling():
        variables = {"aml_endpoint_endpoints": [declared], "aml_endpoint_state_dir": str(tmp_path / "state")}
        run = play("playbooks/aml_endpoint.yml", **variables)
    assert run.says("to prove the change to blue")
    assert run.says("8 of 8 requests served to 4 caller(s)")
    assert (callers.outcomes, callers.last, deployments_of(arm, name)) == ({"old", "new"}, (BLUE, "new"), ["blue"])


@pytest.mark.parametrize(
    ("version", "words"),
    [("raises", "8 of 8 requests got 424.*the new feature"), ("wrong", '8 of 8 answers are not.*"sum": ?5')],
)
def test_no_caller_meets_a_broken_script_or_a_wrong_answer(arm, declare, name, callers, deployment, version, words):
    declared = {"name": name, "deployments": [deployment("blue", version)]}
    with callers.calling():
        with pytest.raises(RefusalError, match=f"(?s)blue was not changed.*{words}"):
            declare(declared)
        with pytest.raises(RefusalError, match="failed before") as again:
            declare(declared)
    assert (callers.outcomes, again.value.details["changes"], deployments_of(arm, name)) == ({"old"}, [], ["blue"])


def test_a_canary_that_fails_at_half_hurts_only_its_own_share(arm, declare, name, callers, to_green):
    with callers.calling():
        with pytest.raises(RefusalError, match=r"(?s)failed at 50%.*live requests failed.*back at blue 100%"):
            declare(to_green("fragile"))
        with pytest.raises(RefusalError, match="failed before") as again:
            declare(to_green("fragile"))
    assert callers.outcomes == {"old", "fragile", 424}
    assert all(traffic == HALF for traffic, outcome in callers.answers if outcome == 424)
    assert (callers.last, again.value.details["changes"]) == ((BLUE, "old"), [])
    assert deployments_of(arm, name) == ["blue", "green"]
    assert "too many connections" not in info.deployments(arm, name, "blue", 10_000)[0]["log"]


def test_a_run_that_is_killed_between_steps_is_finished_by_another_machine(arm, name, callers, to_green, tmp_path):
    arguments = {
        "workspace": Workspace.current().facts["aml_workspace"],
        "credentials": vars(PRINCIPAL),
        "endpoints": [to_green("new")],
        "state_dir": str(tmp_path / "state"),
    }
    (tmp_path / "arguments.json").write_text(json.dumps({"ANSIBLE_MODULE_ARGS": arguments}))
    module = "ansible_collections.mlfleet.ops.plugins.modules.aml_endpoint"
    variables = {**os.environ, "PYTHONPATH": str(ROOT / "collections")}
    with callers.calling():
        with subprocess.Popen([sys.executable, "-m", module, tmp_path / "arguments.json"], env=variables) as first:
            # Before any request of that step is sent, so the run cannot have passed it.
            callers.before_request = lambda traffic: traffic == HALF and first.kill()
        assert first.returncode == -9
        callers.wait_for_more()
        assert (callers.last[0], deployments_of(arm, name)) == (HALF, ["blue", "green"])
        elsewhere = {"aml_endpoint_endpoints": arguments["endpoints"], "aml_endpoint_state_dir": str(tmp_path / "new")}
        run = play("playbooks/aml_endpoint.yml", **elsewhere)
    assert not run.says("green 10%")
    assert run.says(f"pass {name}/green at 50%")
    assert run.says(f"- end the canary of {name} - delete {name}/blue")
    assert [split for split in (BLUE, TEN, HALF, GREEN) if split not in [seen for seen, _ in callers.answers]] == []
    assert (callers.outcomes, callers.last, deployments_of(arm, name)) == ({"old", "new"}, (GREEN, "new"), ["green"])
