import pytest

from lab.slurm.site import SlurmSite
from lab.workspace import Workspace, wait_for


@pytest.fixture
def site():
    """A test starts and ends with no job and empty groups."""
    site = SlurmSite(Workspace.current())
    yield site
    try:
        site.cancel_jobs()
        for group in site.cloud()["groups"]:
            for server in site.cloud(group=group, stock=None)["servers"].values():
                site.cloud(group=group, delete_server=server)  # the scaler keeps an idle one for an hour
        site.wait_for_only([])
        wait_for(
            "empty groups",
            lambda: not any(group["desired"] or group["scaling"] for group in site.cloud()["groups"].values()),
        )
        if any(site.picture()["brakes"].values()):
            site.shell("scaler resume")
    finally:
        print(site.logs())  # pytest shows this for a test that failed
