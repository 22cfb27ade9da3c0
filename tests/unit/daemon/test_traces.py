"""The two formats of a history, as sacct, archives and spreadsheets write them."""

import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_scaler.errors import ScalerError
from slurm_scaler.replay import trace
from slurm_scaler.slurm.gres import Gres
from slurm_scaler.slurm.model import Request

SACCT = """\
JobID|Partition|Submit|Eligible|Start|ElapsedRaw|AllocTRES
7|cpu|2026-03-01T08:00:00|2026-03-01T08:10:00|2026-03-01T08:11:00|600|billing=2,cpu=2,mem=4G,node=1
7.batch||2026-03-01T08:11:00|2026-03-01T08:11:00|2026-03-01T08:11:00|600|cpu=2,mem=4G,node=1
8_1|gpu|2026-03-01T08:01:00|2026-03-01T08:01:00|2026-03-01T08:01:00|5|cpu=16,gres/gpu:a100=4,gres/gpu=4,mem=1.5G,node=2
9|cpu|2026-03-01T08:02:00|Unknown|None|0|
10|cpu|2026-03-01T08:02:00|2026-03-01T08:02:00|Unknown|0|
"""
SWF = """\
; Computer: 测试
1 0 -1 60 8 -1 -1 -1 -1 2048 -1 1 1 -1 -1 -1 -1 -1
2 5 -1 -1 8 -1 -1 -1 -1   -1  5 1 1 -1 -1 -1 -1 -1
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traces")

    def read(content, name="trace"):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return trace.read(folder / name)

    return read


def test_a_job_arrives_when_it_became_eligible_and_steps_are_no_jobs(read):
    [on_gpus, on_cpus], never_ran = read(SACCT)
    assert (on_cpus.arrives_at - on_gpus.arrives_at, on_cpus.seconds, on_gpus.partition, never_ran) == (
        540,
        600,
        "gpu",
        2,
    )
    assert on_cpus.request == Request(cpus_per_task=2, memory_per_node=4096)
    two_each = (Gres("gpu", count=2),)
    assert on_gpus.request == Request(tasks=16, min_nodes=2, max_nodes=2, memory_per_cpu=96, gres_per_node=two_each)


def test_the_standard_workload_format(read):
    [job], never_ran = read(SWF)
    assert (job.arrives_at, job.seconds, job.request, never_ran) == (0, 60, Request(tasks=8, memory_per_cpu=2), 1)


@pytest.mark.parametrize(
    "text",
    [
        "JobID|Submit|Start|End|NCPUS|NNodes|ReqMem|\n1|100|160|90220|1K|4|2Gc|\n",
        "jobid|submit|elapsed|alloccpus|allocnodes|reqmem\n1|100|1-01:01:00|1024|4|512Gn\n",
        'JobIDRaw,Submit,ElapsedRaw,ReqTRES\n1,100,90060,"cpu=1024,mem=2T,node=4"\n',
        "JobID     Submit    Elapsed  AllocCPUS   NNodes ReqMem \n"
        "----- ---------- ---------- ---------- -------- ------ \n"
        "1            100 1-01:01:00       1024        4     2T \n",
    ],
)
def test_other_columns_tell_the_same(read, text):
    [job], _never_ran = read(text)
    assert (job.arrives_at, job.seconds) == (100, 90060)
    assert job.request == Request(tasks=1024, min_nodes=4, memory_per_cpu=2048)


@pytest.mark.parametrize(
    "text",
    [
        "JobID|Submit|Elapsed|NCPUS|State\n1|1|00:00|4|COMPLETED\n2|1|00:00|400|CANCELLED by 1000\n",
        "JobID|Submit|Start|End|NCPUS|NodeList\n1|1|1|2|4|a\n2|1|5|5|400|None assigned\n",
        "JobID|Submit|ElapsedRaw|AllocTRES|ReqTRES\n1|1|0|cpu=4|cpu=4\n2|1|0||cpu=400\n",
        f"1 1 -1 9 4{' -1' * 13}\n2 1 -1 0 400 -1 -1 400 -1 -1 5{' -1' * 7}\n",
        f"1 1 -1 9 4{' -1' * 13}\n1 1 -1 5 4 -1 -1 -1 -1 -1 2{' -1' * 7}\n2 -1 -1 9 400{' -1' * 13}\n",
    ],
)
def test_what_was_cancelled_while_it_waited_or_has_no_time_is_left_out(read, text):
    jobs, never_ran = read(text)
    assert ([job.cpus for job in jobs], never_ran) == ([4], 1)


def test_memory_that_slurm_did_not_allocate_takes_no_room(read):
    [job], _never_ran = read("JobID|Submit|ElapsedRaw|AllocTRES|ReqMem\n1|1|9|cpu=1,node=1|12600M\n")
    assert job.request.memory_per_node == 1


@pytest.mark.parametrize("text", [SACCT, SWF])
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, text):
    clean = read(text)
    assert read("\ufeff\n" + text.replace("\n", "\r\n\r\n")) == clean
    assert read(text.rstrip("\n").encode("gbk")) == clean
    assert read(gzip.compress(text.encode()), "trace.gz") == clean
    assert len(read(text * 2)[0]) == 2 * len(clean[0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no job that ran"),
        (SACCT.partition("\n")[2], "line 1: the header has no Eligible or Submit.* sacct -a -X -P"),
        (SACCT.replace("|gpu|", "|g|pu|"), "line 4: it has 8 fields and the header 7"),
        (SACCT.replace("2026-03-01T08:10:00", "Ystday 08:10"), "line 2: 'Ystday 08:10' is not a time"),
        (SACCT.replace("cpu=16", "cpu=99999999"), "line 4: the job has 99,999,999 CPUs"),
        (
            "JobID Submit Elapsed AllocTRES\n----- ------ ------- ---------\n1          1   00:01 billing=+",
            "run it with -P",
        ),
        ("JobID|Submit|Start|End|NCPUS\n1|1|9|5|1\n", "ends before it starts"),
        ("Submit|ElapsedRaw|NCPUS\n1|9|1\n", "the header has no JobID"),
        (SWF + "3 9 -1", "line 4: it has 3 fields"),
        (SACCT.encode("utf-16"), "not UTF-8"),
        ("x" * 100_000, "longer than"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_fault_is_named_with_its_line(read, content, message):
    with pytest.raises(ScalerError, match=message):
        read(content)


def test_a_file_that_is_cut_off_or_too_long_is_refused(read, monkeypatch):
    with pytest.raises(ScalerError, match="cannot read"):
        read(gzip.compress(SACCT.encode())[:-20], "trace.gz")
    monkeypatch.setattr(trace, "MAX_LINES", 3)
    with pytest.raises(ScalerError, match="the limit is 3 lines"):
        read(SACCT)


@given(st.sampled_from([SACCT, SWF]), st.integers(0, 400), st.integers(0, 9), st.text("09.-|,=\n eKnaif+", max_size=5))
def test_any_damage_gives_jobs_or_a_message(read, text, position, length, damage):
    try:
        jobs, _never_ran = read(text[:position] + damage + text[position + length :])
    except ScalerError:
        return
    assert all(job.cpus >= job.request.min_nodes >= 1 and job.seconds >= 0 for job in jobs)
