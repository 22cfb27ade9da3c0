"""Apart from the daemon's tests, which also run where the extra `plot` is not installed."""

import matplotlib as mpl

from slurm_scaler import cli
from tests.unit.daemon.test_replay import CLASSIC, swf


def test_the_chart_names_each_setting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trace").write_text(swf((0, 60, 1), (600, 60, 1)))
    (tmp_path / "config").write_text(CLASSIC)
    with mpl.rc_context({"svg.fonttype": "none"}):
        assert cli.main(["replay", "trace", "--config=config", "--scale-in-time=60,900", "--chart=chart.svg"]) == 0
    svg = (tmp_path / "chart.svg").read_text("utf-8")
    assert all(f">{label}<" in svg for label in ("60 s", "900 s", "Node-hours"))
