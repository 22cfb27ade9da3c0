"""`python -m lab.slurm.record_nodes`: what each Slurm prints of awkward nodes, for tests/unit/daemon/test_nodes.py."""

from __future__ import annotations

import json
import os
import shlex

from lab.__main__ import down
from lab.workspace import ROOT, Workspace, wait_for

from . import cluster
from .site import SlurmSite

_RECORDING = ROOT / "tests/unit/daemon/recorded/nodes.json"
_SHOW = "scontrol --all --future --details --oneliner show nodes"
_LABEL = shlex.quote('{"scaler-instance": "i-1"}')
_TOPOLOGY_YAML = """\
- {topology: plain, cluster_default: true, flat: true}
- {topology: fabric, tree: {switches: [{switch: leaf, nodes: master}]}}
"""


def record(workspace: Workspace) -> list[str]:
    cluster.start_master(workspace, "RebootProgram=/bin/true\n")
    site = SlurmSite(workspace)
    site.submit("--partition=stable --mem=100", "sleep 999")
    wait_for("the job", lambda: site.nodes()["master"] == "MIXED")
    topology = ""
    if cluster.version() >= "25.05":
        site.containers.write("master", "/etc/slurm/topology.yaml", _TOPOLOGY_YAML)
        site.shell("systemctl restart slurmctld")
        topology = "topology=fabric:leaf"
    shape = "state=future feature=burst cpus=8 sockets=2 corespersocket=2 threadspercore=2"
    site.shell(
        "scontrol update nodename=master cpubind=core; scontrol reboot asap master;"
        f"scontrol create nodename=labelled {shape} realmemory=900 tmpdisk=2048 weight=200 {topology};"
        f"scontrol create nodename=pasted-into,wordy {shape};"
        f"scontrol update nodename=labelled extra={_LABEL};"
        "scontrol update nodename=wordy state=down reason=$'fan Comment=bad\\nNodeName=x State=IDLE';"
        "scontrol update nodename=wordy comment=$'a\\nNodeName=x CoresPerSocket=1  CPUAlloc=0 State=IDLE';"
        f"scontrol update nodename=wordy extra={_LABEL};"
        f"copy=$(SLURM_TIME_FORMAT=%s {_SHOW} master);"
        'scontrol update nodename=pasted-into comment="$(printf "see\\n%s\\n%s" "$copy" "${copy/master/ghost}")"'
    )
    return site.shell(f"SLURM_TIME_FORMAT=%s-marker {_SHOW}").split("\n")


def main() -> None:
    workspace, outputs = Workspace("record-nodes"), {}
    for version in sorted(cluster.SUITES):
        os.environ["LAB_SLURM"] = version
        down(workspace)
        try:
            outputs[version] = record(workspace)
        finally:
            down(workspace)
    _RECORDING.write_text(json.dumps(outputs, indent=1) + "\n")


if __name__ == "__main__":
    main()
