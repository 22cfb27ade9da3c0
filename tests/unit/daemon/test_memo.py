from slurm_scaler.slurm.memo import Memo


def test_only_records_that_the_last_read_lacked_are_parsed():
    parsed = []
    memo = Memo(lambda record: parsed.append(record) or record.upper())
    assert [memo.parse_all(read) for read in ("ab", "cb", "ab")] == [["A", "B"], ["C", "B"], ["A", "B"]]
    assert parsed == ["a", "b", "c", "a"]
