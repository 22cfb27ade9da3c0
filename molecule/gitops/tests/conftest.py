import pytest

from lab.gitops.site import GitopsSite
from lab.workspace import Workspace


@pytest.fixture
def site():
    """The master after its first run. Whatever a test does to it or to the repository is undone."""
    site = GitopsSite(Workspace.current())
    site.wait_for_run(after=0)
    with site.restored_afterwards():
        yield site
        print(site.shell("journalctl --unit=mlfleet-gitops --lines=80 --output=cat"))  # pytest shows it on a failure
