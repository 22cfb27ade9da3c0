"""Refuses to replace a hand-made container if a setting or a file of that container would be lost."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._common.errors import RefusalError
from .engine import Container, Engine, variables
from .settings import SERVER_BINARY, HostSettings, Server, split_port

_ENGINE_VARIABLES = ("HOME", "HOSTNAME", "PATH", "TERM", "container")
_SCRATCH = (
    *("/dev", "/proc", "/run", "/sys", "/tmp", "/var/cache", "/var/lib/apt", "/var/log", "/var/tmp"),
    *("/root/.bash_history", "/root/.cache", "/root/.nv", "/root/.viminfo"),
    *("/etc/hostname", "/etc/hosts", "/etc/mtab", "/etc/resolv.conf", "/usr/sbin/docker-init", "/.dockerenv"),
)
_ZONE_FILES = ("/etc/localtime", "/etc/timezone", "/usr/share/zoneinfo")
# Mount points and links that NVIDIA's runtime makes in each container that has a GPU, from the host's driver.
_GPU_DRIVER_FILE = re.compile(
    r"/usr/lib(64|/[\w-]+-linux-gnu)/lib(cuda|cudadebugger|nvcuvid|nvoptix|nvidia-[\w-]+)\.so[.\d]*"
    r"|/usr/bin/nvidia-[\w-]+|(/usr)?/lib/firmware/nvidia|/etc/nvidia"
    r"|/etc/ld\.so\.cache|/etc/ld\.so\.conf\.d/[\w-]*(nvcr|compat)-\d+\.conf"
)
_ROOT = ("", "0", "0:0", "root", "root:root")
_TOUCHED_FOLDERS = ("/etc", "/root", "/usr", "/usr/sbin", "/var")  # listed as changed after a temporary file


@dataclass(frozen=True)
class Losses:
    settings: dict[str, Any]  # for each key of the server's entry, the values that it lacks
    paths: list[str]
    leading_args: Sequence[str] = ()  # the rest of an entry point, since Docker's option takes one word


def _within(path: str, folders: Iterable[str]) -> bool:
    return any(Path(path).is_relative_to(folder) for folder in folders)


def changed_paths(diff: str, kept: Sequence[str]) -> list[str]:
    """The paths of `docker diff` that matter and are not kept. A new folder is listed without its content."""
    changes = {line[2:]: line[0] for line in diff.splitlines() if line[:2] in ("A ", "C ")}
    parents = {str(parent) for line in diff.splitlines() for parent in Path(line[2:]).parents}
    parents |= {str(parent) for path in kept for parent in Path(path).parents}
    lost = set()
    for path in changes.keys() - parents - set(_TOUCHED_FOLDERS):
        if not _within(path, [*kept, *_SCRATCH]):
            new_folders = [str(folder) for folder in Path(path).parents if changes.get(str(folder)) == "A"]
            whole = [folder for folder in new_folders if not any(_within(other, [folder]) for other in kept)]
            lost.add(whole[-1] if whole else path)
    return sorted(lost)


def losses(
    container: Container,
    image: Mapping[str, Any],
    diff: str,
    server: Server,
    kept: Sequence[str],
    new_image: Mapping[str, Any] | None = None,
) -> Losses:
    """`image` is the container's own. `new_image` is the declared image, if the host has it."""
    inspected = container.inspected
    defaults = (new_image or image)["Config"]
    entry_point = _missing_entry_point(inspected["Config"], image["Config"], defaults, server)
    inherited = variables(image)
    args = inspected["Config"]["Cmd"] or []
    declared_flags = {arg.partition("=")[0] for arg in server.args}
    settings = {
        "ports": _missing_ports(inspected, server),
        "volumes": [
            f"{mount.get('Name') or mount['Source']}:{mount['Destination']}{'' if mount['RW'] else ':ro'}"
            for mount in inspected["Mounts"]
            if mount["Type"] != "tmpfs" and mount["Destination"] not in (*server.mounts, *kept)
        ],
        "env": [
            name
            for name, value in container.env.items()
            if name not in (*server.env, *_ENGINE_VARIABLES, *kept) and inherited.get(name) != value
        ],
        "args": [
            arg
            for arg in (args if entry_point or args != image["Config"].get("Cmd") else [])
            if arg.partition("=")[0] not in (*declared_flags, *kept)
        ],
        "options": _missing_options(inspected["HostConfig"], server)
        + [f"--entrypoint={word}" for word in entry_point[:1]],
        "user": _missing_user(inspected["Config"], defaults, server),
    }
    mounted = [mount["Destination"] for mount in inspected["Mounts"]]
    if inspected["HostConfig"].get("DeviceRequests") or inspected["HostConfig"].get("Runtime") == "nvidia":
        mounted += [line[2:] for line in diff.splitlines() if _GPU_DRIVER_FILE.fullmatch(line[2:])]
    paths = changed_paths(diff, [*(path for path in kept if path.startswith("/")), *server.mounts, *mounted])
    return Losses({key: missing for key, missing in settings.items() if missing}, paths, entry_point[1:])


def _missing_user(config: Mapping[str, Any], defaults: Mapping[str, Any], server: Server) -> list[str]:
    old, new = ("root" if (user := source.get("User") or "") in _ROOT else user for source in (config, defaults))
    return [] if old == new or server.user or "--user" in server.discard else [old]


def _missing_entry_point(
    config: Mapping[str, Any], inherited: Mapping[str, Any], defaults: Mapping[str, Any], server: Server
) -> list[str]:
    if any(option.partition("=")[0] == "--entrypoint" for option in (*server.options, *server.discard)):
        return []
    had = config.get("Entrypoint") or []
    if isinstance(had, str):  # Podman before 5 joins the words
        words = inherited.get("Entrypoint") or []
        had = words if had == " ".join(words) else had.split()
    return [] if had == (defaults.get("Entrypoint") or []) else list(had) or [""]


def _missing_ports(inspected: Mapping[str, Any], server: Server) -> list[str]:
    declared = {split_port(port)[1:] for port in server.ports}
    missing = []
    for target, bindings in (inspected["HostConfig"]["PortBindings"] or {}).items():
        inner = target.partition("/")[0]
        for bound in bindings or []:
            address = f"[{bound['HostIp']}]" if ":" in bound["HostIp"] else bound["HostIp"]
            port = ":".join(filter(None, (address, bound["HostPort"] or inner, inner)))
            if split_port(port)[1:] not in declared and port not in server.discard:
                missing.append(port)
    if inspected["HostConfig"]["NetworkMode"] == "host" and not server.ports:
        missing += ["8500:8500", "8501:8501"]
    return missing


def _missing_options(host_config: Mapping[str, Any], server: Server) -> list[str]:
    """Without these the new container would start, but have no GPU or be unreachable for its callers."""
    network = host_config["NetworkMode"]
    needed = ["--gpus=all"] if host_config.get("DeviceRequests") else []
    needed += ["--runtime=nvidia"] if host_config.get("Runtime") == "nvidia" else []
    needed += [f"--device={device['PathOnHost']}" for device in host_config.get("Devices") or []]
    if network not in ("default", "bridge", "host", "slirp4netns", "pasta"):
        needed.append(f"--network={network}")
    declared = {option.partition("=")[0] for option in (*server.options, *server.discard)}
    return [option for option in needed if option.partition("=")[0] not in declared]


def check(engine: Engine, settings: HostSettings, server: Server, container: Container, given: Sequence[str]) -> None:
    """`given` are the paths that tfs_logging_binary fills."""
    diff = engine("diff", server.name)
    kept = [*server.discard, *given, *((*_ZONE_FILES, "TZ") if settings.zone else ())]
    if SERVER_BINARY in given:
        kept += [f"/usr/bin/{SERVER_BINARY}", f"/usr/local/bin/{SERVER_BINARY}"]
    image = engine.image(container.inspected["Image"]) or {"Config": {}}
    lost = losses(container, image, diff, server, kept, engine.image(server.image))
    faults = []
    if not server.take_over:
        faults.append("To replace it, set take_over: true in its entry. It is then stopped and kept, not deleted.")
    if container.inspected["HostConfig"]["AutoRemove"]:
        faults.append(
            "It was started with --rm, so stopping it would delete it, and no rollback would be possible. "
            "Start it again without --rm, or stop it yourself."
        )
    if lost.settings or lost.paths:
        faults.append(_advice(engine, settings, server, lost))
    if faults:
        raise RefusalError("\n".join([f"The container {server.name} was made by hand, not by this role.", *faults]))


def _advice(engine: Engine, settings: HostSettings, server: Server, lost: Losses) -> str:
    folder = Path(settings.directory, "kept", server.name)
    copies = {path: folder / path.lstrip("/") for path in lost.paths}
    entry: dict[str, object] = {"name": server.name, "image": server.image, "take_over": True}
    for key in ("ports", "volumes", "args", "options"):
        entry[key] = [*(lost.leading_args if key == "args" else ()), *getattr(server, key), *lost.settings.get(key, [])]
    entry["user"] = lost.settings.get("user", [server.user])[0]
    # A mount would hide the binary that has the logger in it.
    binaries = [path for path in copies if Path(path).name == SERVER_BINARY]
    mounts = [f"{copy}:{path}:ro" for path, copy in copies.items() if path not in binaries]
    entry["volumes"] = [*server.volumes, *lost.settings.get("volumes", []), *mounts]
    entry["env"] = dict.fromkeys([*server.env, *lost.settings.get("env", [])], "...")  # values may be secret
    entry["discard"] = [*server.discard, *binaries]
    lacking = [f"{key} {', '.join(values)}" for key, values in lost.settings.items()]
    lacking += [f"changes inside it to {', '.join(lost.paths)}"] if lost.paths else []
    lines = [f"Replacing it would lose: {'; '.join(lacking)}.", "To keep these, use this entry in tfs_logging_servers:"]
    pairs = [f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in entry.items() if value]
    lines.append("  - " + "\n    ".join(pairs))
    if "env" in lost.settings:
        lines += [
            "To see the values for env, run:",
            "  " + engine.command_line("inspect", "--format={{.Config.Env}}", server.name),
        ]
    if copies:
        lines.append("First copy the changed files out of the container:")
        for path, copy in copies.items():
            command = engine.command_line("cp", f"{server.name}:{path}", str(copy))
            lines.append(f"  mkdir -p {shlex.quote(str(copy.parent))} && {command}")
    if binaries:
        lines.append("To keep its changed binary, copy that to the controller and set tfs_logging_binary.")
    if "user" in lost.settings:
        lines.append("To run as the image's user instead, list --user under discard.")
    return "\n".join([*lines, "List anything that you do not want to keep under the entry's key discard."])
