"""The two formats of a history, as sacct, archives and spreadsheets write them."""

import gzip
import os
import re
import threading
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_scaler.errors import ScalerError
from slurm_scaler.replay import sacct, trace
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

    def read(content, name="trace", note=lambda _text: None):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return trace.read(folder / name, note)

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
        '"JobID"|"Submit"|"ElapsedRaw"|"ReqTRES"\n"1"|"100"|"90060"|"cpu=1024,mem=2T,node=4"\n',
        "JobID;Submit;ElapsedRaw;NCPUS;NNodes;ReqMem\n1;100;90060,00;1024.0;4;2T\n;;;;;\n",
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


def test_joined_files_may_differ_in_their_columns_and_list_a_job_twice(read):
    notes = []
    march = "JobID|Submit|ElapsedRaw|NCPUS|NNodes\n1|100|50|8|2\n2|200|70|4|1\n"
    april = "JobID|Submit|ElapsedRaw|NNodes|NCPUS\n2|200|900|1|4\n3|300|60|3|12\n1|400|10|2|8\n"
    jobs, _left_out = read(march + april, note=notes.append)
    assert [(job.seconds, job.cpus) for job in jobs] == [(50, 8), (900, 4), (60, 12), (10, 8)]
    assert notes == [
        "skipped 1 of the rows, because they repeat a job with the same ID, submit time and start, "
        "as when exports overlap. Each such job counts once, so no action is needed"
    ]


@pytest.mark.parametrize(
    "text",
    [
        "JobID|Partition|Submit|Eligible|Start|ElapsedRaw|AllocTRES\n7|a|100|100|101|8|cpu=1\n7|a|109|230|231|8|cpu=1\n",
        "JobID|Submit|Eligible|Start|ElapsedRaw|NCPUS\n7_1|100|Unknown|101|8|1\n7_1|109|Unknown|231|8|1\n",
        "JobID|Submit|Eligible|ElapsedRaw|NCPUS\n7|100|100|8|1\n7|109|100|8|1\n",
        "JobID|Partition|Submit|ElapsedRaw|NCPUS\n7|a|100|8|1\n7.batch||101|8|1\n7|a|109|8|1\n7.batch||231|8|1\n",
    ],
)
def test_each_run_of_a_requeued_job_counts_once(read, text):
    jobs, left_out = read(text)
    assert ([job.seconds for job in jobs], left_out) == ([8, 8], 0)
    assert read(text + text) == (jobs, 2)


def test_the_manual_gives_the_command_that_lists_every_run():
    manual = (Path(__file__).parents[3] / "docs/scaler-replay.md").read_text()
    assert "--duplicates" in sacct.COMMAND
    assert sacct.COMMAND.replace("DATE", "2026-10-01") in re.sub(r"\\\n *", "", manual)


def in_columns(*rows, widths=(12, 10, 19, 10, 10)):
    """As sacct prints without -P."""

    def fitted(cell, width):
        return (cell if len(cell) <= width else cell[: width - 1] + "+").rjust(width) + " "

    header, *lines = ("".join(map(fitted, row.split("|"), widths)) for row in rows)
    return "\n".join([header, " ".join("-" * width for width in widths), *lines])


def test_steps_are_known_by_their_empty_partition_where_the_id_has_lost_its_ending(read):
    rows = [
        f"87654321_{task}{step}|{'' if step else 'cpu'}|2026-03-01T08:00:00|02:00:00|2"
        for task in (200, 2000, 2001)
        for step in ("", ".batch", ".extern", ".0")
    ]
    jobs, left_out = read(in_columns("JobID|Partition|Submit|Elapsed|NCPUS", *rows))
    assert (len(jobs), left_out) == (3, 0)
    jobs, left_out = read("JobID,Partition,Submit,ElapsedRaw,NCPUS\n7,cpu,100,60,4\n7,,130,60,4\n7.1,,150,9,4\n")
    assert (len(jobs), left_out) == (1, 0)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("2026/3/9 8:05", "2026-03-09T08:05:00"),
        ("2026/03/09 08:05:07", "2026-03-09T08:05:07"),
        ("2026-3-9 8:05:07.000", "2026-03-09T08:05:07"),
        ("2026.03.09-08:05", "2026-03-09T08:05:00"),
        ("2026/3/9 8:05 PM", "2026-03-09T20:05:00"),
        ("2026/3/9 12:05 AM", "2026-03-09T00:05:00"),
        ("20260309080507", "2026-03-09T08:05:07"),
        ("2026-03-09T08:05:07Z", "2026-03-09T08:05:07+00:00"),
        ("2026-03-09T08:05:07+0800", "2026-03-09T00:05:07+00:00"),
        ("1773043507", "2026-03-09T08:05:07+00:00"),
    ],
)
def test_a_time_that_begins_with_its_year_is_read(read, text, meant):
    [job], _left_out = read(f"JobID,Submit,ElapsedRaw,NCPUS\n1,{text},60,4\n")
    assert job.arrives_at == datetime.fromisoformat(meant).timestamp()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2026-03-09", "without its time of day"),
        ("2026/3/9", "without its time of day"),
        ("20260309", "without its time of day"),
        ("2026-03-09T08", "without its time of day"),
        ("3/9/2026 8:05", "day and month cannot be told apart"),
        ("09.03.26 08:05", "day and month cannot be told apart"),
        ("Ystday 08:10", "is not a time"),
        ("08:10:00", "is not a time"),
        ("46090.3368", "is not a time"),
        ("1773043507000", "is not a time"),
    ],
)
def test_a_time_that_could_only_be_guessed_is_refused(read, text, cause):
    with pytest.raises(ScalerError, match=f"line 2: '{text}' .*{cause}.*SLURM_TIME_FORMAT"):
        read(f"JobID|Submit|ElapsedRaw|NCPUS\n1|{text}|60|4\n2|{text}|60|4\n")


@pytest.mark.parametrize(
    ("good", "bad", "cause"),
    [
        ("JobID|Submit|Elapsed|NCPUS\n1|1|00:10:00|4", "2|1|INVALID|4", "'INVALID' is not a length"),
        ("JobID|Submit|ElapsedRaw|NCPUS\n1|1|600|4", "2|1|-2400|4", "'-2400' is not a count"),
        ("JobID|Submit|ElapsedRaw|NCPUS\n1|1|600|4", "2|1|4294964896|4", "more than 10 years"),
        ("JobID|Submit|ElapsedRaw|NCPUS\n1|1|600|4", "2|1|600|2.5", "'2.5' is not a count"),
        ("JobID|Submit|ElapsedRaw|NCPUS\n1|1|600|4", "2|1|600|99999999", "99,999,999 CPUs"),
        ("JobID|Submit|ElapsedRaw|NCPUS\n1|1|600|4", "2|2026-02-30T08:00:00|600|4", "day"),
        ("JobID|Submit|ElapsedRaw|NCPUS\n1|1|600|4", "Total|1|600|4", "'Total' is not a job ID"),
        ("JobID|Submit|ElapsedRaw|NCPUS\n1|1|600|4", "2|1|6", "3 fields and the header 4"),
        ("JobID|JobName|Submit|ElapsedRaw|NCPUS\n1|jobid|1|600|4", "2|a|b|1|600|4", "6 fields and the header 5"),
        ("JobID|Submit|ElapsedRaw|NCPUS|ReqMem\n1|1|600|4|0?", "2|1|600|4|1,5G", "not an amount of memory"),
        ("JobID|Submit|ElapsedRaw|AllocTRES\n1|1|600|cpu=4", "2|1|600|#NAME?", "is not a list"),
        (
            "JobID|Submit|Start|End|NCPUS\n1|1|1|601|4",
            "2|2027-10-31T02:45:00|2027-10-31T02:45:00|2027-10-31T02:05:00|4",  # the clocks went back meanwhile
            "ends before it starts",
        ),
        (
            in_columns("JobID|Submit|Elapsed|NCPUS", "1|1|00:10:00|4", widths=(5, 6, 10, 5)),
            "    2      1 100-10:00:00  1024 ",
            "wider than its column",
        ),
        (f"1 1 -1 600 4{' -1' * 13}", "2 9 -1", "it has 3 fields"),
        (f"1 1 -1 600 4{' -1' * 13}", f"2 1 -1 600 inf{' -1' * 13}", "infinity"),
    ],
)
def test_one_bad_row_is_left_out_and_named(read, good, bad, cause):
    notes = []
    jobs, left_out = read(f"{good}\n{bad}\n", note=notes.append)
    assert ([(job.seconds, job.cpus) for job in jobs], left_out) == ([(600, 4)], 1)
    [note] = notes
    assert re.search(f"1 of the rows, .* cannot be read. .* line {len(good.splitlines()) + 1}: .*{cause}", note)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no job that ran"),
        (SACCT.partition("\n")[2], "line 1: the header has no Eligible or Submit.* sacct -a -X -P"),
        (SACCT + "11|g|pu|1|1|1|1|cpu=1\n" * 11, "most jobs .* line 7: it has 8 fields and the header 7"),
        (SACCT.replace("|600|", "|1.600|"), "line 2: '1.600' seems to have a thousands separator"),
        ('JobID,Submit,ElapsedRaw,NCPUS\n1,1,"1,600",4\n2,1,60,4\n', "line 2: '1,600' seems to have a thousands"),
        ('JobID,Submit,ElapsedRaw,NCPUS\n1,1,60,4\n2,1,"60,4\n3,1,60,4\n', "unclosed quote"),
        (
            in_columns("JobID|Submit|Elapsed|NCPUS", "87654321_200.batch|1|00:10:00|4", widths=(12, 6, 10, 5)),
            "line 3: sacct has truncated JobID",
        ),
        (
            "JobID Submit Elapsed AllocTRES\n----- ------ ------- ---------\n1          1   00:01 billing=+",
            "run it with -P",
        ),
        ("JobID|Submit|Start|End|NCPUS\n1|1|9|5|1\n", "ends before it starts"),
        ("Submit|ElapsedRaw|NCPUS\n1|9|1\n", "the header has no JobID"),
        (SACCT.encode("utf-16"), "not UTF-8"),
        ("x" * 100_000, "longer than"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_fault_is_named_with_its_line(read, content, message):
    with pytest.raises(ScalerError, match=message):
        read(content)


def test_a_file_that_is_cut_off_is_refused(read):
    with pytest.raises(ScalerError, match="cannot read"):
        read(gzip.compress(SACCT.encode())[:-20], "trace.gz")


def test_a_file_that_is_too_long_is_refused_before_any_row_is_parsed(read, monkeypatch):
    monkeypatch.setattr(trace, "MAX_LINES", 3)
    monkeypatch.setattr(sacct, "rows", lambda _lines: pytest.fail("it was parsed"))
    with pytest.raises(ScalerError, match="the limit is 3 lines"):
        read(SACCT)


def test_a_history_may_come_through_a_pipe(read, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_text, args=[SACCT], daemon=True).start()
    assert trace.read(tmp_path / "pipe") == read(SACCT)


@given(st.sampled_from([SACCT, SWF]), st.integers(0, 400), st.integers(0, 9), st.text("09.-|,=\n eKnaif+", max_size=5))
def test_any_damage_gives_jobs_or_a_message(read, text, position, length, damage):
    try:
        jobs, _never_ran = read(text[:position] + damage + text[position + length :])
    except ScalerError:
        return
    assert all(job.cpus >= job.request.min_nodes >= 1 and job.seconds >= 0 for job in jobs)
