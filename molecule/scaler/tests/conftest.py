import pytest

from lab.slurm.site import SlurmSite
from lab.workspace import Workspace, wait_for


@pytest.fixture(scope="session")
def site():
    return SlurmSite(Workspace.current())


@pytest.fixture(autouse=True)
def _show_the_log(site):
    yield
    print(site.shell("tail -n 60 /data/scaler.log || true"))  # pytest shows it for a test that failed


@pytest.fixture
def ends_clean(site):
    yield
    # Whatever a failed test left on must not fail the rest as well.
    site.cloud(limits=[0, 4], stock=None, outage=False, nodes_join=True)
    site.shell("scancel --partition=burst; scancel --partition=stable")
    site.wait_for_only([])
    wait_for("the containers to go", lambda: site.containers.hostnames() == {"master"})
    wait_for("the desired number", lambda: site.cloud()["group"]["desired"] == 0)
    # A placeholder that was woken for a moment may keep NOT_RESPONDING.
    wait_for("Slurm to be as new", lambda: sorted(map(_first_word, site.nodes().values())) == ["FUTURE"] * 4 + ["IDLE"])


def _first_word(state):
    return state.partition("+")[0]
