import pytest

from lab.slurm.site import SlurmSite
from lab.workspace import Workspace


@pytest.fixture(scope="session")
def site():
    return SlurmSite(Workspace.current())


@pytest.fixture(autouse=True)
def _ends_with_no_job(site):
    yield
    print(site.shell("scancel --partition=burst; tail -n 60 /data/scaler.log || true"))  # shown for a test that failed
