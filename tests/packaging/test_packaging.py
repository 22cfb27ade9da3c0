"""These need a package index, so `make check` leaves them out."""

import subprocess
import sys
import zipfile

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._scaler.versions import Version
from ansible_collections.mlfleet.ops.plugins.plugin_utils._scaler import bundle as bundles

from tests.playbooks import ROOT
from tests.unit.daemon.support import config_text


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.mark.parametrize(("machine", "other"), [("aarch64", "x86_64"), ("x86_64", "aarch64")])
def test_every_pin_has_a_wheel_for_the_oldest_master(tmp_path, machine, other):
    bundles.download(bundles.Platform("3.9.21", "cpython", machine, "2.28"), tmp_path / "wheels")
    names = [path.name for path in (tmp_path / "wheels").iterdir()]
    assert any("pydantic_core" in name and "cp39" in name and machine in name for name in names)
    assert not any(other in name for name in names)


def test_the_daemon_installs_on_python_3_9_from_a_wheel_folder(tmp_path, monkeypatch):
    python = ROOT / ".venv-py39/bin/python"
    probe = "import platform as p; print(p.python_version(), 'cpython', p.machine(), p.libc_ver()[1])"
    platform = bundles.Platform(*subprocess.check_output([python, "-c", probe], text=True).split())
    bundles.download(platform, tmp_path / "wheels")
    bundle = bundles.build(platform, str(tmp_path / "wheels"))
    assert any(name.startswith("slurm_scaler-") for name in zipfile.ZipFile(bundle).namelist())

    monkeypatch.setattr(sys, "executable", str(python))
    version = Version(tmp_path / "version")
    version.install_bundle(bundle)
    (tmp_path / "config.yaml").write_text(config_text())
    assert version.ask("check-config", tmp_path / "config.yaml")["ok"]
    assert (version.path / "lib/python3.9/site-packages/slurm_scaler/cloud/connection.py").is_file()
