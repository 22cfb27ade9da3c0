import os
import sys
from contextlib import suppress
from dataclasses import replace

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError
from ansible_collections.mlfleet.ops.plugins.module_utils._gitops import service
from ansible_collections.mlfleet.ops.plugins.module_utils._gitops.environment import Environment


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


@pytest.fixture
def check(host, scratch, monkeypatch):
    """Sets the host up in check mode, as if it had systemd and the environment."""
    timer = {"UnitFileState": "enabled", "ActiveState": "active", "NeedDaemonReload": "no"}
    monkeypatch.setattr(service, "unit_state", lambda _unit: timer)
    monkeypatch.setattr(service, "_require_programs", lambda *_arguments: None)
    monkeypatch.setattr(Environment, "is_installed", True)
    monkeypatch.setattr(os, "umask", lambda _mask: 0)

    def check(vault_password="", **changes):
        settings, program = replace(host.settings, **changes), host.layout.program
        wanted = service.Wanted(settings, program, program, sys.executable, vault_password=vault_password)
        return service.converge(host.layout, wanted, scratch, check_mode=True)

    return check


@pytest.mark.parametrize("branch", ["main", "refused"])
def test_no_copy_of_a_secret_is_left_for_ansible_to_delete(check, scratch, branch):
    with suppress(RefusalError):
        check(vault_password="marker", branch=branch)
    assert list(scratch.iterdir()) == []


def test_a_password_file_in_the_roles_own_folder_is_refused_and_not_deleted(check, host):
    host.layout.vault_password.write_text("by hand")
    with pytest.raises(RefusalError, match=r"gitops_vault_password_file is .* keep it elsewhere"):
        check(vault_password_file=str(host.layout.vault_password))
