import pytest

from lab.tfs.hosts import NAMES, Host
from lab.workspace import Workspace
from tests.tfs import declared_site


@pytest.fixture(scope="session")
def first():
    return Host(Workspace.current(), NAMES[0])


@pytest.fixture(scope="session")
def second():
    return Host(Workspace.current(), NAMES[1])


@pytest.fixture(scope="session")
def images():
    return Workspace.current().facts["tfs_images"]


@pytest.fixture(scope="session")
def declare(first):
    """A site on the first host, for tests that call the modules' logic without the seconds that a playbook takes."""
    host = {"engine": "podman", "engine_socket": first.workspace.facts[first.name]["socket"]}
    host.update(dir=str(first.folder / "lib"), log_dir=str(first.folder / "log"))
    return lambda *servers, **variables: declared_site(servers=list(servers), **host, **variables)
