"""Nodes as real Slurm printed them for lab/slurm/record_nodes.py, and variations on those records."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from slurm_scaler.slurm import parse_nodes
from slurm_scaler.slurm.memo import Memo
from slurm_scaler.slurm.model import Node, Shape
from slurm_scaler.slurm.reasons import set_by_slurm

RECORDED = json.loads((Path(__file__).with_name("recorded") / "nodes.json").read_text("utf-8"))
LABEL = '{"scaler-instance": "i-1"}'
MARKER = "marker"
every_version = pytest.mark.parametrize("version", ["22.05", "24.11", "26.05"])


def read(*lines, marker=MARKER):
    return parse_nodes.nodes("\n".join(lines), marker=marker)


def record(version, name):
    """The busy master's, under another name and without its reason."""
    return RECORDED[version][0].partition(" Reason=")[0].replace("NodeName=master", f"NodeName={name}")


@every_version
def test_no_text_makes_or_hides_a_node(version):
    nodes = read(*RECORDED[version])
    assert set(nodes) == {"master", "labelled", "pasted-into", "wordy"}
    assert not any(node.unreadable for node in nodes.values())
    assert re.findall(r"^NodeName=(\S+)", nodes["pasted-into"].comment, re.MULTILINE) == ["master", "ghost"]
    wordy = nodes["wordy"]
    assert wordy.reason.split() == ["fan", "Comment=bad", "NodeName=x", "State=IDLE"]
    assert (wordy.comment, wordy.extra) == ("a\nNodeName=x CoresPerSocket=1  CPUAlloc=0 State=IDLE", LABEL)
    assert wordy.down


@every_version
def test_a_busy_node_with_a_cpu_binding_is_read_even_as_the_first(version):
    assert " CpuBind=core" in RECORDED[version][0]
    master = read(*RECORDED[version])["master"]
    assert (master.cpus_used, master.memory_used, master.partitions) == (1, 100, {"stable"})
    assert f" LastBusyTime={master.last_busy_at:.0f}-" in RECORDED[version][0]
    assert master.drained
    assert set_by_slurm(master.reason)


@every_version
def test_sockets_disk_weight_and_label(version):
    node = read(*RECORDED[version])["labelled"]
    assert replace(node.shape, topology="") == Shape(8, 900, 2, frozenset(["burst"]), sockets=2, tmp_disk=2048)
    assert node.shape.topology == ("fabric:leaf" if version == "26.05" else "")
    assert (node.weight, node.extra) == (200, LABEL)


@pytest.mark.parametrize(
    "fields",
    [
        " InstanceId=i-7 InstanceType=c7.large",
        " InstanceId=i-7  ReservationName=big State=DOWN test",
        " TLSCertTokenSet=No TLSCertLastRenewal=17-marker",
        " Topology=default:s0 Parameters=a,b=c",
        " NotYetInvented=1 NorThis=a:b ",
    ],
)
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", {}),
        (" Reason=see Ticket=7 [root@17-marker]", {"reason": "see Ticket=7"}),
        (" Comment=scaler on m at 17", {"comment": "scaler on m at 17"}),
        (f" Extra={LABEL}", {"extra": LABEL}),
    ],
)
def test_fields_after_a_text_are_no_part_of_it(text, expected, fields):
    plain = record("26.05", "a")
    node = read(plain + text + fields)["a"]
    assert replace(node, shape=replace(node.shape, topology="")) == replace(read(plain)["a"], **expected)


@pytest.mark.parametrize("text_before", ["", f" Extra={LABEL}"])
@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("RealMemory=2000", "RealMemory=2G", "2G"),
        (" CPUAlloc=", " CPUsInUse=", "it has no CPUAlloc"),
        (" State=", " State= ", "it has no State"),
    ],
)
@pytest.mark.parametrize("marker", [MARKER, ""])
def test_a_record_that_is_not_understood_is_named_and_stops_no_other(text_before, old, new, why, marker):
    first, last = record("24.11", "a") + text_before, record("24.11", "c")
    nodes = read(first, record("24.11", "b").replace(old, new), last, marker=marker)
    odd = nodes.pop("b")
    assert odd == Node("b", Shape(0, 0), frozenset(["UNKNOWN"]), frozenset(), unreadable=odd.unreadable)
    assert why in odd.unreadable
    assert nodes == read(first, last)


def test_a_bare_name_is_a_node_unless_it_stands_in_a_text():
    assert read(record("24.11", "a"), "NodeName=b")["b"].unreadable
    assert set(read(record("24.11", "a") + " Comment=see", "NodeName=b")) == {"a"}


def test_without_a_marker_a_pasted_record_is_told_by_its_dates():
    pasted = re.sub(r"\d+-marker", "2026-01-02T03:04:05", record("24.11", "ghost"))
    assert set(read(record("24.11", "a") + " Comment=see", pasted, record("24.11", "b"), marker="")) == {"a", "b"}


def test_a_node_that_is_listed_twice_is_believed_neither_time():
    idle = record("24.11", "a").replace("CPUAlloc=1", "CPUAlloc=0")
    assert read(record("24.11", "a") + " Comment=see", idle, marker="")["a"].unreadable == "it is listed twice"


def test_output_that_is_no_list_of_nodes_is_not_an_empty_one():
    assert read("No nodes in the system") == {}
    with pytest.raises(ValueError, match="is not a node"):
        read("slurm_load_node error", record("24.11", "a"))


def _texts(version):
    copy = record(version, "a").replace(f"-{MARKER}", "")
    imitations = [copy, copy.replace("NodeName=a", "NodeName=ghost"), copy[:150], "NodeName=n1", " State=DOWN", " "]
    pieces = st.sampled_from(["\n", *imitations, " Reason=", " CfgTRES=", " [root@17]"]) | st.text(max_size=5)
    return st.lists(pieces, max_size=6).map("".join)


@st.composite
def _clusters(draw):
    """Each node's record, as it is and with fields of a later Slurm and any text."""
    version = draw(st.sampled_from(sorted(RECORDED)))
    records = []
    for number in range(draw(st.integers(1, 4))):
        plain = record(version, f"n{number}")
        words = plain.split(" ")
        for place in draw(st.sets(st.integers(1, len(words)), max_size=3)):
            words.insert(place, f"Later{place}=1")
        reason, comment = draw(_texts(version)), draw(_texts(version))
        text = f" Reason={reason.replace(chr(10), ' ' * 8)} [root@17-{MARKER}]" if reason else ""
        text += f" Comment={comment}" if comment else ""
        records.append((plain, " ".join(words) + f"{text} Extra={LABEL} Newest=1"))
    return records


@seed(1)
@settings(max_examples=150, deadline=None)
@given(_clusters())
def test_neither_new_fields_nor_any_text_change_what_is_read(records):
    plain, awkward = zip(*records)
    memo = Memo(parse_nodes.node)
    for _round in range(2):
        nodes = parse_nodes.nodes("\n".join(awkward) + "\n", memo, MARKER)
        assert {name: replace(node, reason="", comment="") for name, node in nodes.items()} == {
            name: replace(node, extra=LABEL) for name, node in read(*plain).items()
        }


@pytest.mark.parametrize(
    "reason",
    [
        "Prolog/Epilog failure",
        "Bad core count",
        "Reboot ASAP : reboot timed out",
        "reboot requested : reboot issued : Not responding",
        "Not responding",
        "Node unexpectedly rebooted",
        "Kill task failed",
        "Kill task failed (JobId=12 StepId=batch)",
        "Low RealMemory",
        "Low socket*core*thread count, Low CPUs, Low RealMemory (reported:15 < 100.00% of configured:16), Low TmpDisk",
        "gres/gpu count reported lower than configured (0 < 2), Low CPUs",
        "gres/gpu:a100 count too low (1 < 2)gres/gpu:t4 count too low (0 < 1)",
        "gres/gpu GRES core specification 0-1 for node n1 doesn't match socket boundaries. (Socket 0 is cores 0-3)",
        "Reported active features (a,b) are not a superset of currently active changeable features (c)",
        "RestrictedCoresPerGPU=2 but no gpus on node n1",
        "Failed to set node feature(s): 'mig=on'",
        "Failed to set topology 'default:s9'",
        "Cannot collect energy data.",
    ],
)
def test_slurms_own_reasons(reason):
    assert set_by_slurm(reason)


@pytest.mark.parametrize(
    "reason",
    [
        "",
        "Low disk space, keep",
        "Low RealMemory, keep for the vendor",
        "Prolog error (I am looking into it)",
        "debugging Epilog error",
        "Failed to mount /home",
        "Config change",
        "gres/gpu is being replaced",
        "bad fan : Not responding",
        "NHC: check_fs_mount: /home not mounted",
    ],
)
def test_other_reasons(reason):
    assert not set_by_slurm(reason)
