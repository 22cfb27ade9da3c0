"""The playbook aml_measure against a real inference server. How well it predicts is in benchmarks/aml_sizing.py."""

import re
import secrets
import shutil

import pytest
import yaml

from lab.azure import account, site
from lab.azure.site import SAMPLE, AzureSite, endpoint
from lab.workspace import Workspace
from tests.playbooks import play


@pytest.fixture
def lab(monkeypatch):
    """A stand-in of its own, whose Azure Monitor has short minutes."""
    workspace = Workspace(f"{Workspace.current().name}-{secrets.token_hex(3)}")
    workspace.record(id=workspace.name)
    monkeypatch.setenv("LAB_AZURE_MINUTE", "2")
    monkeypatch.setenv("LAB_AZURE_DELAY", "1")
    try:
        site.up(workspace)
        yield AzureSite(workspace)
    finally:
        workspace.stop_processes()
        shutil.rmtree(workspace.path)


def test_it_shows_its_steps_and_prints_a_load_from_the_servers_cpu_and_memory(lab):
    lab.declare({**endpoint("measured", request_settings={"request_timeout_ms": 180_000}), "traffic": {}})
    writes = lab.observations()["writes"]
    measurement = {"endpoint": "measured", "deployment": "blue", "request_file": SAMPLE, "step_seconds": 8}
    run = play(
        "playbooks/aml_measure.yml", "-vvv", env={"LAB_NAME": lab.workspace.name}, aml_endpoint_measure=measurement
    )
    assert run.says("measured/blue: step 3 of 3: 2 caller(s)")
    load = yaml.safe_load(re.search(r"^load: (.*)", run.output, re.MULTILINE)[1])
    assert load["seconds_per_request"] >= 0.5
    assert load["cpu_fraction"] < 0.5
    assert 1 < load["model_memory_mib"] < 1000
    assert (run.changed, lab.observations()["writes"]) == (False, writes)
    assert account.SECRET not in run.output
