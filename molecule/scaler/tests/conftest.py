import pytest

from lab.slurm.site import SlurmSite
from lab.workspace import Workspace


@pytest.fixture(scope="session")
def site():
    return SlurmSite(Workspace.current())


@pytest.fixture(autouse=True)
def _show_the_log(site):
    yield
    print(site.shell("tail -n 60 /data/scaler.log || true"))  # pytest shows it for a test that failed
