import json
import re
import subprocess

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._common.libraries import PACKAGES

from tests.dead_site import dead_site
from tests.installed import NEWEST, PINNED, OwnRepository, commit_working_tree, run
from tests.playbooks import ROOT, play

REQUIREMENTS = [line.split()[0] for line in (ROOT / "requirements.txt").read_text().splitlines() if line[0] != "#"]


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    return commit_working_tree(tmp_path_factory.mktemp("clone"))


@pytest.fixture(scope="module", params=[OwnRepository.from_tarball, OwnRepository.from_git], ids=["tarball", "git"])
def own(request, tmp_path_factory, clone):
    return request.param(tmp_path_factory.mktemp("own"), clone)


def test_the_collection_installs_offline_whole_and_without_the_lab(own):
    assert {"lab", "tests", "molecule", "collections"}.isdisjoint(path.name for path in own.collection.iterdir())
    linked = own.collection / "roles/scaler/files/daemon/src/slurm_scaler/cloud/connection.py"
    assert "class Service" in linked.read_text()


def test_the_example_is_valid_as_it_comes(own):
    done = own.play("mlfleet.ops.site", "--tags=validate")
    assert [counts["ok"] for counts in done.recap.values()] == [1] * 5
    assert "WARNING" not in done.output


def test_ansible_builder_finds_the_requirements(own):
    found = own.path / "found.txt"
    run(NEWEST / "ansible-builder", "introspect", "--write-pip", found, own.path / "collections", cwd=own.path)
    assert [line.split()[0] for line in found.read_text().splitlines()] == REQUIREMENTS


def test_a_missing_library_is_asked_for_as_the_requirements_have_it():
    assert {package for packages in PACKAGES.values() for package in packages} <= set(REQUIREMENTS)


def test_a_missing_sdk_fails_only_its_role_with_a_command_that_works(tmp_path):
    """In an environment with nothing but ansible-core and pydantic, not even pip."""
    bare = tmp_path / "bare env"
    run(PINNED / "uv", "venv", "--python", PINNED / "python", bare, cwd=tmp_path)
    pins = f"--constraints={ROOT}/requirements/dev.txt"
    run(PINNED / "uv", "pip", "install", "--python", bare, pins, "ansible-core", "pydantic", cwd=tmp_path)
    # Validation itself misses a library here, to read the quantity, and for the zone.
    autoscaler = {"workload": "Deployment/ranker", "max_replicas": 2, "targets": {"gpu_memory_used": "10Gi"}}
    inventory = dead_site(
        controller={"gpu_monitoring_autoscalers": [autoscaler]}, serving={"tfs_logging_timezone": "UTC"}
    )
    (tmp_path / "hosts.json").write_text(json.dumps(inventory))

    def site(*options):
        return play("site.yml", *options, inventory=tmp_path / "hosts.json", programs=bare / "bin", succeeds=False)

    errors = re.findall(r"\[ERROR\].* library (\w+)\S* is missing from .*; install it with: (.*)", site().output)
    commands = dict(errors)
    assert list(commands) == ["ClusterShell", "kubernetes", "azure", "tzdata"]
    subprocess.run(commands["tzdata"], shell=True, check=True)
    assert site("--tags=tfs_logging").recap["serving"]["unreachable"] == 1
