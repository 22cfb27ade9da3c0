import logging

import pytest


@pytest.fixture(autouse=True)
def _own_log_handlers(monkeypatch):
    """Each command adds a handler. Left in place, they would all write to closed streams in every later test."""
    monkeypatch.setattr(logging.getLogger("slurm_scaler"), "handlers", [])
