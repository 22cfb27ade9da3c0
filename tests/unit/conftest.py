import pytest

from slurm_scaler import exclusion


@pytest.fixture(autouse=True)
def _no_jar_runs(monkeypatch):
    """This machine also shows the processes of its containers, where a lab may be running one."""
    monkeypatch.setattr(exclusion, "running_jar", lambda: None)
