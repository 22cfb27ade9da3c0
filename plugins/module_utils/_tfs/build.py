"""Builds the patched server in a container, once for each set of inputs.

The container is detached and writes its own log and exit code, so the build needs no connection to stay open:
whichever run comes next finds it, waits for it, and records how it ended.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._common.errors import RefusalError
from .._common.files import read_file, write_file
from .._common.outcome import Outcome
from .._common.process import run
from .engine import Engine, redact
from .files import locked, make_folder, own_file, sha256
from .patch import patched_files
from .site import SERVER_BINARY, Build, digest

GIB = 1 << 30
GIB_PER_JOB = 2

_VERSION_HEADER = "tensorflow_serving/model_servers/version.h"
_CACHE_MOUNT = "/root/.cache"  # where Bazel keeps its work unless told otherwise
_SCRIPT = f"""
exec >/mlfleet/build.log 2>&1
(
  set -e
  if [ -f /mlfleet/source.tar ]; then rm -rf "$1"; mkdir -p "$1"; tar -xf /mlfleet/source.tar -C "$1"; fi
  cd "$1"
  cp -R /mlfleet/patched/. .
  bash -e -o pipefail /mlfleet/command
  cp -L -- "$2" /mlfleet/{SERVER_BINARY}
)
echo $? >/mlfleet/exit
"""
_CAUSES = {
    r"Killed signal|internal compiler error: Killed|\(Killed\)|[Oo]ut of memory|Server terminated abruptly": (
        "It seems to have run out of memory: lower jobs, or add memory or swap."
    ),
    r"Checksum was|Error downloading": (
        "A download failed or did not match its checksum: set proxy, or put that file in the cache for --distdir."
    ),
    r"No space left on device": "The disk is full.",
}


@dataclass(frozen=True)
class Machine:
    available: int
    free_swap: int
    cpus: int

    @classmethod
    def this(cls) -> Machine:
        kib = dict(re.findall(r"(\w+): +(\d+)", Path("/proc/meminfo").read_text()))
        return cls(int(kib["MemAvailable"]) << 10, int(kib["SwapFree"]) << 10, len(os.sched_getaffinity(0)))

    def jobs_for(self, build: Build) -> int:
        free_gib = (self.available + self.free_swap) / GIB
        if free_gib < build.min_memory_gib:
            raise RefusalError(
                f"The build host has {free_gib:.1f} GiB of memory and swap free, and the build is taken to need "
                f"{build.min_memory_gib:g}; add swap, name another host, or lower min_memory_gib in tfs_logging_build"
            )
        # Swap gets a build through its linking, but compilers that live in it crawl.
        return build.jobs or max(1, min(self.cpus, self.available // (GIB_PER_JOB * GIB)))


def check_version(header: bytes | None, production: Mapping[str, str]) -> None:
    parts = dict(re.findall(r"#define TF_MODELSERVER_(\w+)_VERSION +(\d+)", (header or b"").decode(errors="replace")))
    source = ".".join(parts.get(part, "?") for part in ("MAJOR", "MINOR", "PATCH"))
    for image, version in production.items():
        if version != source:
            raise RefusalError(
                f"The source to build is TF Serving {source}, but {image} is {version}; "
                "use the same release for both, or set check_versions: false in tfs_logging_build"
            )


def explain(log: str) -> str:
    causes = [cause for pattern, cause in _CAUSES.items() if re.search(pattern, log)]
    lines = log.splitlines()
    errors = [line for line in lines[:-15] if re.search(r"ERROR|error:|Checksum was", line)]
    return "\n".join([*causes, *(line[:500] for line in errors[:5] + lines[-15:])])


def without_secrets(log: str, build: Build) -> str:
    # Not by urlsplit, which finds no password where there is no scheme, or where it has a / or # in it.
    password = re.sub(r"^\w+://", "", build.proxy).rpartition("@")[0].partition(":")[2]
    if password:
        log = log.replace(f":{password}@", ":********@")  # however short it is
    return redact(log, [*build.env.values(), password])


class Builder:
    def __init__(self, engine: Engine, directory: Path, build: Build, logger_source: Mapping[str, str]) -> None:
        self._engine = engine
        self._directory = directory
        self._build = build
        self._logger_source = logger_source

    def converge(self, versions: Mapping[str, str], retry_failed: bool, wait: float, check_mode: bool) -> Outcome:
        outcome = Outcome(details={"running": False, "files": []})
        image = self._engine.ensure_image(self._build.image, outcome, check_mode)
        if not image:
            outcome.changes.append("build the server")
            return outcome
        job = self._job(image["Id"], outcome)
        if versions:
            check_version(self._read(job, _VERSION_HEADER), versions)
        result = job.result()
        if result is None or (result["failure"] and retry_failed):
            outcome.changes.append(f"build the server in {job.folder}")
            if check_mode:
                if not self._engine.container(job.container):
                    self._plan(job)
                return outcome
            result = self._run(job, wait, retry_failed)
        elif result["failure"]:
            raise RefusalError(
                "This build failed before, and is not tried again until its inputs change or "
                f"tfs_logging_retry_failed is true. {result['failure']}"
            )
        outcome.details["log"] = str(job.log)
        if result is None:
            outcome.details["running"] = True
        elif result["failure"]:
            raise RefusalError(f"The build failed, and no server was touched. {result['failure']}")
        else:
            file = {"src": str(job.binary), "dest": SERVER_BINARY, "sha256": result["sha256"], "executable": True}
            outcome.details["files"] = [file]
        return outcome

    def _job(self, image_id: str, outcome: Outcome) -> _Job:
        build, commit = self._build, ""
        if build.checkout:
            commit = self._git("rev-parse", "--verify", f"{build.ref}^{{commit}}").strip()
            if self._git("status", "--porcelain", "--untracked-files=no"):
                outcome.warnings.append(f"{build.checkout} has uncommitted changes, which are not built")
        # Jobs and proxies are left out: they do not change the binary.
        key = digest(image_id, commit, build.command, build.source_dir, build.output, build.env, self._logger_source)
        return _Job(self._directory / "builds" / key, commit, digest(build.jobs, build.proxy, build.no_proxy))

    def _git(self, *arguments: str | Path) -> str:
        checkout = self._build.checkout
        options = ("--no-optional-locks", "-c", f"safe.directory={checkout}")
        return run("git", "-C", checkout, *options, *arguments).stdout

    def _read(self, job: _Job, path: str) -> bytes | None:
        if job.commit:
            listed = self._git("ls-tree", job.commit, path)
            return self._git("show", f"{job.commit}:{path}").encode() if listed else None
        script = 'if [ -f "$1" ]; then cat "$1"; fi'
        return self._engine.shell(self._build.image, script, f"{self._build.source_dir}/{path}").encode() or None

    def _plan(self, job: _Job) -> tuple[int, dict[str, bytes]]:
        jobs = Machine.this().jobs_for(self._build)
        return jobs, patched_files(lambda path: self._read(job, path), self._logger_source)

    def _run(self, job: _Job, wait: float, retry_failed: bool) -> dict[str, Any] | None:
        """None while the build goes on."""
        deadline = time.monotonic() + wait
        pause = 0.5
        while True:
            with locked(self._directory / "builds"):
                container = self._engine.container(job.container)
                if container and container.inspected["State"]["Status"] in ("exited", "stopped", "dead"):
                    return self._finish(job, container.inspected["State"])
                if not container or not container.active:
                    result = job.result()
                    if result and not (result["failure"] and retry_failed):
                        return result  # another run got there first
                    self._start(job)
                    retry_failed = False
            if time.monotonic() > deadline:
                return None
            time.sleep(pause)
            pause = min(pause * 1.1, 10)

    def _start(self, job: _Job) -> None:
        build = self._build
        jobs, files = self._plan(job)
        self._engine.remove_ours(job.container)
        shutil.rmtree(job.folder, ignore_errors=True)
        work = make_folder(job.work, 0o700)
        for path, content in files.items():
            write_file(work / "patched" / path, own_file(content))
        write_file(work / "command", own_file(build.command.replace("\r\n", "\n").encode()))
        if job.commit:
            self._git("archive", f"--output={work / 'source.tar'}", job.commit)
        proxies = {"http_proxy": build.proxy, "https_proxy": build.proxy, "no_proxy": build.no_proxy}
        env = {spelt: value for name, value in proxies.items() if value for spelt in (name, name.upper())}
        env.update(build.env, TFS_JOBS=str(jobs), TFS_CACHE=_CACHE_MOUNT)
        cache = make_folder(self._directory / "cache", 0o700)
        options = ("--user=0", "--entrypoint=sh", f"--volume={work}:/mlfleet:z", f"--volume={cache}:{_CACHE_MOUNT}:z")
        script = ("-c", _SCRIPT, "sh", build.source_dir, build.output)
        self._engine.create(job.container, "build", env, "--init", *options, build.image, *script)
        self._engine("start", job.container)

    def _finish(self, job: _Job, state: Mapping[str, Any]) -> dict[str, Any]:
        exit_file = read_file(job.work / "exit")
        if not exit_file and not state["OOMKilled"]:
            self._engine.remove_ours(job.container)
            raise RefusalError(f"The build was interrupted; the next run starts it again. Its log is {job.log}")
        result = {"failure": "", "sha256": "", "conditions": job.conditions}
        if exit_file and exit_file.text.strip() == "0":
            shutil.copyfile(job.work / SERVER_BINARY, job.binary)
            job.binary.chmod(0o644)  # so that it can be fetched without privileges, and so without going through memory
            result["sha256"] = sha256(job.binary)
        else:
            log = job.log.read_text(errors="replace") + ("\nOut of memory" if state["OOMKilled"] else "")
            result["failure"] = f"Its log is {job.log} on the build host.\n{explain(without_secrets(log, self._build))}"
        write_file(job.folder / "result.json", own_file(json.dumps(result).encode(), 0o600))
        self._engine.remove_ours(job.container)
        for large in (SERVER_BINARY, "source.tar"):
            (job.work / large).unlink(missing_ok=True)
        return result


@dataclass(frozen=True)
class _Job:
    folder: Path
    commit: str
    conditions: str  # what can mend a failure without changing the binary

    @property
    def container(self) -> str:
        return f"tfs-build-{self.folder.name}"

    @property
    def work(self) -> Path:
        return self.folder / "work"

    @property
    def log(self) -> Path:
        return self.work / "build.log"

    @property
    def binary(self) -> Path:
        return self.folder / SERVER_BINARY

    def result(self) -> dict[str, Any] | None:
        file = read_file(self.folder / "result.json")
        if not file:
            return None
        result: dict[str, Any] = json.loads(file.content)
        stands = result["conditions"] == self.conditions if result["failure"] else self.binary.exists()
        return result if stands else None
