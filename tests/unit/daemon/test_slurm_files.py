"""What slurm.conf and topology.yaml say of new nodes, and what preflight makes of it."""

import pytest

from slurm_scaler.checks import slurm_conf
from slurm_scaler.slurm import conf_file
from slurm_scaler.slurm.model import Config, Node, Shape

TREE = "- {topology: fabric, cluster_default: true, tree: {switches: [{switch: leaf, nodes: master}]}}\n"
FLAT = "- {topology: cloud, flat: true}\n"
STABLE = Node("master", Shape(2, 2000), frozenset(["IDLE"]), frozenset(["burst"]))


def dynamic(topology=""):
    return Node("n1", Shape(2, 2000, topology=topology), frozenset(["IDLE", "DYNAMIC_NORM"]), frozenset(["burst"]))


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("NodeSet=x Nodes=ALL\nPartitionName=burst Nodes=x", ()),
        ('PartitionName=burst Nodes=a[1-2],x\nnodeset=x feature=f nodes="all"', ()),
        ("NodeSet=x Nodes=ALL\nNodeSet=y Feature=f\nPartitionName=burst Nodes=y", ("f",)),
        ("NodeSet=x Nodes=a1 Feature=f\nPartitionName=burst Nodes=x", ("f",)),
        ('NodeSet=x Feature=f\nPartitionName=burst Nodes="a[1,2] x"', ("f",)),
        ("NodeSet=s1 Feature=f\nNodeSet=s2 Feature=g\nPartitionName=burst Nodes=s[1-2]", ("f", "g")),
        ("NodeSet=outer Nodes=inner\nNodeSet=inner Feature=f\nPartitionName=burst Nodes=outer", ("f",)),
        ("PartitionName=burst Nodes=a1,feature{f}", ("f",)),
        ("NodeSet=x Nodes=ALL\nPartitionName=DEFAULT Nodes=x\nPartitionName=burst", ()),
        ("PartitionName=burst\nPartitionName=DEFAULT Nodes=ALL", None),
        ("NodeSet=x Nodes=ALL\nPartitionName=burst Nodes=a[1-", None),
    ],
)
def test_which_new_nodes_a_partition_takes_in(tmp_path, lines, expected):
    (tmp_path / "slurm.conf").write_text(lines)
    assert conf_file.partition_features(tmp_path / "slurm.conf", "lab", "burst") == expected


@pytest.mark.parametrize(("version", "warned"), [((22, 5), False), ((26, 5), False), ((26, 11), True), ((27, 5), True)])
def test_a_warning_above_the_newest_tested_version(version, warned):
    assert ("newer than 26.05" in (slurm_conf.version_warning(Config(version)) or "")) == warned


@pytest.mark.parametrize(
    ("version", "plugin", "refused"),
    [
        ((22, 5), "topology/tree", True),
        ((24, 11), "topology/tree", True),
        ((25, 5), "topology/tree", False),
        ((24, 11), "topology/block", False),
        ((22, 5), "topology/none", False),
        ((24, 11), "topology/default", False),
    ],
)
def test_a_topology_in_which_no_job_runs_is_refused(version, plugin, refused):
    assert (plugin in (slurm_conf.topology_obstacle(Config(version, topology=plugin)) or "")) == refused


@pytest.mark.parametrize(
    ("version", "plugin", "topologies", "setting", "nodes", "words"),
    [
        ((26, 5), "tree", "", "", [], "scaler_node_settings"),
        ((26, 5), "tree", "", "", [dynamic()], "topology/tree"),
        ((26, 5), "tree", "", "", [dynamic("default:leaf")], None),
        ((26, 5), "flat", "", "", [dynamic()], None),
        ((26, 5), "flat", FLAT + TREE, "", [], "topology/tree"),
        ((26, 5), "tree", TREE + FLAT, "Topology=cloud", [], None),
        ((26, 5), "flat", "- [", "", [], "cannot tell from topology.yaml"),
        ((26, 5), "flat", "a: b", "", [], "cannot tell from topology.yaml"),
        ((26, 5), "block", "", "", [dynamic()], None),
        ((26, 5), "block", "", "", [STABLE, dynamic()], "topology/block"),
        ((24, 11), "block", "", "", [STABLE], "a partition of their own"),
        ((24, 11), "default", TREE, "", [], None),
    ],
)
def test_a_topology_that_refuses_wide_jobs_is_named(tmp_path, version, plugin, topologies, setting, nodes, words):
    (tmp_path / "slurm.conf").write_text(f"PartitionName=burst Nodes=ALL {setting}")
    if topologies:
        (tmp_path / "topology.yaml").write_text(topologies)
    config = Config(version, str(tmp_path / "slurm.conf"), topology=f"topology/{plugin}")
    warning = slurm_conf.topology_warning(config, "burst", nodes)
    assert words in warning if words else warning is None
