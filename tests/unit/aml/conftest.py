import shutil

import pytest

from lab.azure import server
from lab.azure.site import FILES
from tests.unit.aml.support import Cloud
from tests.unit.aml.world import World


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    _restore_variables(monkeypatch)
    with server.running(tmp_path, servers=False) as azure:
        cloud = Cloud(azure, tmp_path)
        cloud.register("models", "model")
        cloud.register("environments", "env")
        yield cloud


@pytest.fixture
def world(tmp_path, monkeypatch):
    _restore_variables(monkeypatch)
    return World(tmp_path, monkeypatch)


def _restore_variables(monkeypatch):
    """The product and the SDK set these for the whole process."""
    monkeypatch.setenv("NETRC", "")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "")
    monkeypatch.setenv("AZUREML_CURRENT_CLOUD", "AzureCloud")


@pytest.fixture
def sample(tmp_path):
    """The lab's deployment file, in a copy of its folder."""
    return shutil.copytree(FILES, tmp_path / "sample") / "blue-deployment.yml"
