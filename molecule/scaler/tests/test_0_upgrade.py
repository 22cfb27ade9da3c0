"""From the released version to this one, under a running job."""

import pytest

from lab import released
from lab.workspace import wait_for
from tests.playbooks import ROOT, play


@pytest.mark.usefixtures("ends_clean")
def test_a_long_job_survives_the_upgrade_and_its_node_is_removed_later(site, tmp_path):
    master = ("site.yml", "--limit=slurm_master")
    play(*master, scaler_state="absent")
    play(*master, inventory=ROOT / "inventories/lab", cwd=released.unpack(tmp_path / "released"))
    assert "invalid choice" in site.shell("scaler remove x 2>&1 || true")
    job = site.submit("--no-requeue", "while [ ! -e /tmp/finish ]; do sleep 1; done")
    wait_for("the job", lambda: site.jobs()[job][0] == "RUNNING")
    node = site.jobs()[job][1]
    wait_for("its protection", lambda: [instance["protected"] for instance in site.cloud()["instances"]] == [True])

    assert play(*master).changed
    wait_for("the new daemon", lambda: site.scaler("verify")["ok"])
    [member] = site.scaler("status")["picture"]["members"]
    assert (member["node"], member["jobs"], site.jobs()[job][0]) == (node, [job], "RUNNING")
    site.containers.shell(node, "touch /tmp/finish")
    site.wait_for_only([])
    assert site.jobs()[job][0] == "COMPLETED"
