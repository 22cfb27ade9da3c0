"""From the released version to this one, under a running job."""

from lab import released
from lab.workspace import wait_for
from tests.playbooks import ROOT, play


def test_a_long_job_survives_the_upgrade_and_its_node_is_removed_later(site, tmp_path):
    def release():
        return site.shell("ls /opt/slurm-scaler/releases")

    master, this_release = ("site.yml", "--limit=slurm_master"), release()
    play(*master, scaler_state="absent")
    play(*master, inventory=ROOT / "inventories/lab", cwd=released.unpack(tmp_path / "released"))
    assert release() != this_release
    job = site.submit_long()
    node = site.wait_until_started(job)
    site.wait_for_label(node)
    wait_for("its protection", lambda: [instance["protected"] for instance in site.cloud()["instances"]] == [True])
    writes = site.cloud()["writes"]

    assert play(*master).changed
    assert release() == this_release
    wait_for("the new daemon", lambda: site.scaler("verify")["ok"], interval=2)
    [member] = site.scaler("status")["picture"]["members"]
    assert (member["node"], member["jobs"], site.jobs()[job][0]) == (node, [job], "RUNNING")
    assert site.cloud()["writes"] == writes
    site.finish(job)
    site.wait_for_only([])
