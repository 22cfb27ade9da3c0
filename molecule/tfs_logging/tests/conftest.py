import json
import shutil

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._common.files import File, write_file

from lab.tfs.hosts import NAMES, Host
from lab.workspace import Workspace, wait_for
from tests.tfs import declared_site

LAB_RATES = {"others": 100000, "_A_": 1, "_B_": 0}


@pytest.fixture(scope="session")
def first():
    return Host(Workspace.current(), NAMES[0])


@pytest.fixture(scope="session")
def second():
    return Host(Workspace.current(), NAMES[1])


@pytest.fixture(scope="session")
def images():
    return Workspace.current().facts["tfs_images"]


@pytest.fixture
def declare(first, tmp_path):
    """Settings for the first host's engine, with folders of the test's own. Calling the logic saves a playbook run."""
    host = {"engine": "podman", "engine_socket": first.workspace.facts[first.name]["socket"]}
    host.update(dir=str(tmp_path / "lib"), log_dir=str(tmp_path / "log"))
    return lambda *servers, **variables: declared_site(servers=list(servers), **host, **variables)


@pytest.fixture(autouse=True)
def _restore_the_first_host(first):
    """Removes the containers, images and files that a test adds, and restores the logger's settings."""

    def image_ids():
        return set(first.podman("images", "--quiet").split())

    def stored():
        return {path for kind in ("builds", "failed", "files") for path in first.folder.glob(f"lib/{kind}/*")}

    old_images, old_paths = image_ids(), stored()
    config = {path: path.read_bytes() for path in first.folder.glob("lib/config/*")}
    yield
    if added := set(first.containers()) - {"rank"}:
        first.podman("rm", "--force", "--time=0", *added)
    if added := image_ids() - old_images:
        first.podman("rmi", "--force", "--ignore", *added)
    for path in stored() - old_paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    for path, content in config.items():
        if path.read_bytes() != content:
            write_file(path, File(content))
    status = first.folder / "log/rank/status.json"
    wait_for("the lab's rates", lambda: json.loads(status.read_text())["one_in"] == LAB_RATES)
