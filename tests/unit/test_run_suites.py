import pytest

from scripts import run_suites

MAKEFILE = """\
good:
\ttrue
fails-once:
\techo run >> runs; test $$(wc -l < runs) -gt 1
hangs:
\texec sleep 1000
"""


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    (tmp_path / "Makefile").write_text(MAKEFILE)
    monkeypatch.chdir(tmp_path)


def test_a_suite_that_fails_is_not_run_again(tmp_path, capsys):
    assert run_suites.main(["good", "fails-once"]) == 1
    assert (tmp_path / "runs").read_text() == "run\n"
    assert "1 of 2 suites passed" in capsys.readouterr().out
    assert run_suites.main(["good"]) == 0


def test_a_suite_that_hangs_fails(monkeypatch):
    monkeypatch.setattr(run_suites, "_TIME_LIMIT", "0.2s")
    assert run_suites.main(["hangs"]) == 1
