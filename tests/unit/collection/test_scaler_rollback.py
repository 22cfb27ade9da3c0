import json
from pathlib import Path

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError
from ansible_collections.mlfleet.ops.plugins.module_utils._common.files import File
from ansible_collections.mlfleet.ops.plugins.module_utils._scaler import layout, rollout
from ansible_collections.mlfleet.ops.plugins.module_utils._scaler.releases import Release

from slurm_scaler import exclusion
from slurm_scaler.errors import ScalerError
from slurm_scaler.state import FORMAT_VERSION, FileStore


def state(version, protected):
    return json.dumps({"version": version, "groups": {"g": {"protected": [protected]}}}).encode()


@pytest.fixture
def roll_back(tmp_path, monkeypatch):
    """With no systemd. The previous version comes up if the daemon's own store takes the state."""

    def come_up(_release, _config):
        try:
            FileStore(tmp_path, "g").load()
        except ScalerError as error:
            raise RefusalError(str(error)) from None

    def roll_back(old, new, state_path=tmp_path / "state.json"):
        (tmp_path / "state.json").write_bytes(new)
        unit = {layout.UNIT: File(b"")}
        plan = rollout.Plan(unit, unit, {}, state_path, "", start=True, enable=False, jar=None)
        record = layout.Record("old", "/data/scalerConfig.yaml")
        return rollout._roll_back(plan, record, Release(Path("/new")), Path(record.config), old and File(old))

    monkeypatch.setattr(rollout, "run", lambda *_command, **_options: None)
    monkeypatch.setattr(rollout, "write_file", lambda path, file: file and path.write_bytes(file.content))
    monkeypatch.setattr(layout.Record, "save", lambda _record: None)
    monkeypatch.setattr(rollout, "_wait_for_first_round", come_up)
    return roll_back


@pytest.mark.parametrize(
    ("old", "new_format", "protected"),
    [
        (state(FORMAT_VERSION, "old"), FORMAT_VERSION + 1, {"old"}),
        (state(FORMAT_VERSION, "old"), FORMAT_VERSION, {"new"}),
        (None, FORMAT_VERSION + 1, set()),
        (b"damaged", FORMAT_VERSION + 1, set()),
    ],
)
def test_the_previous_version_gets_the_newest_state_that_it_can_read(roll_back, tmp_path, old, new_format, protected):
    assert roll_back(old, state(new_format, "new")) == "The previous version and config were started again."
    assert FileStore(tmp_path, "g").load().of("g").protected == protected


def test_a_previous_version_that_does_not_come_up_is_not_said_to_run(roll_back, tmp_path):
    message = roll_back(None, state(FORMAT_VERSION + 1, "new"), state_path=tmp_path / "elsewhere.json")
    assert "NO SCALER IS AT WORK" in message
    assert "written by a newer scaler" in message


def test_the_unit_makes_the_folder_that_the_daemon_falls_back_on():
    assert layout.RUNTIME_DIR == exclusion.RUNTIME_DIR
