import pytest

from lab.gitops.site import GitopsSite
from lab.workspace import Workspace


@pytest.fixture(scope="session")
def site():
    return GitopsSite(Workspace.current())


@pytest.fixture(autouse=True)
def _show_the_journal(site):
    yield
    print(site.shell("journalctl --unit=mlfleet-gitops --lines=80 --output=cat"))  # pytest shows it on a failure
