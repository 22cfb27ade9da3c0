"""Sets a machine up so that every server launched from its image joins Slurm at boot."""

from __future__ import annotations

import pwd
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .._common.errors import RefusalError
from .._common.files import MANAGED, File, read_file, write_file
from .._common.outcome import Outcome
from .._common.process import run
from .._common.systemd import unit_state

_MUNGE_KEY = Path("/etc/munge/munge.key")
_OPTIONS = Path("/etc/slurm-elastic-node.env")
_DROP_IN = Path("/etc/systemd/system/slurmd.service.d/elastic-node.conf")
_SERVICES = ("munge.service", "slurmd.service")

_DROP_IN_TEXT = f"""\
# {MANAGED}
[Unit]
# A node that fetches its configuration has no slurm.conf.
ConditionPathExists=
# cloud-init sets the host name, which becomes the node's name.
After=cloud-init.service cloud-config.service
Wants=munge.service
StartLimitIntervalSec=0

[Service]
EnvironmentFile={_OPTIONS}
Restart=on-failure
RestartSec=5
"""


@dataclass(frozen=True)
class Wanted:
    master_config: str  # what `scontrol show config` prints there
    munge_key: bytes = field(repr=False)
    features: Sequence[str]
    settings: Mapping[str, object]
    configless: bool


def converge(wanted: Wanted, check_mode: bool) -> Outcome:
    master = dict(re.findall(r"^(\S+) += (.*)$", wanted.master_config, re.MULTILINE))
    options = slurmd_options(wanted, master)
    services = {name: unit_state(name) for name in _SERVICES}
    _check_machine(services, master["SLURM_VERSION"])
    munge = pwd.getpwnam("munge")
    files = {
        _MUNGE_KEY: File(wanted.munge_key, 0o400, munge.pw_uid, munge.pw_gid),
        _OPTIONS: File(f'# {MANAGED}\nSLURMD_OPTIONS="{options}"\n'.encode()),
        _DROP_IN: File(_DROP_IN_TEXT.encode()),
    }
    stale = {path: file for path, file in files.items() if read_file(path) != file}
    disabled = [name for name, state in services.items() if state["UnitFileState"] != "enabled"]

    outcome = Outcome([f"write {path}" for path in stale] + [f"enable {name}" for name in disabled])
    for path in stale.keys() - {_MUNGE_KEY}:
        outcome.add_diff(str(path), getattr(read_file(path), "text", ""), stale[path].text)
    if outcome.changes and not check_mode:
        for path, file in stale.items():
            write_file(path, file)
        run("systemctl", "daemon-reload")
        run("systemctl", "enable", *_SERVICES)  # not started: this machine itself is not to join
    return outcome


def slurmd_options(wanted: Wanted, master: Mapping[str, str]) -> str:
    settings = {**wanted.settings, **({"Feature": ",".join(wanted.features)} if wanted.features else {})}
    words = [f"{key}={value}" for key, value in settings.items()]
    for word in words:
        if not re.fullmatch(r"\w+=[\w.,:=/+-]+", word, re.ASCII):
            raise RefusalError(f"{word!r} is not a node setting; use letters, digits and .,:=/+- only")
    options = ["-Z", *([f"--conf '{' '.join(words)}'"] if words else [])]
    if wanted.configless:
        parameters = master.get("SlurmctldParameters", "").replace("(null)", "")
        if "enable_configless" not in parameters:
            line = "SlurmctldParameters=" + ",".join(filter(None, (parameters, "enable_configless")))
            raise RefusalError(
                "New nodes cannot fetch their configuration. Set this in the master's slurm.conf and restart "
                f"slurmctld, or put slurm.conf in the image and set scaler_node_configless to false:\n{line}"
            )
        options.append(f"--conf-server {','.join(_controllers(master))}")
    return " ".join(options)


def _controllers(master: Mapping[str, str]) -> Iterator[str]:
    """The primary and then its backups, so that a node still joins after a failover."""
    port = master["SlurmctldPort"].partition("-")[0]
    for key, value in master.items():
        if key.startswith("SlurmctldHost["):
            name, _bracket, address = value.rstrip(")").partition("(")
            yield f"[{address}]:{port}" if ":" in address else f"{address or name}:{port}"


def _check_machine(services: Mapping[str, Mapping[str, str]], master_version: str) -> None:
    if missing := [name for name, state in services.items() if state["LoadState"] != "loaded"]:
        raise RefusalError(f"{' and '.join(missing)} not found; install munge, and slurmd {master_version}")
    if unit_state("slurmctld.service")["ActiveState"] == "active":
        raise RefusalError("slurmctld runs on this machine; prepare the image on one that is no master")
    start = services["slurmd.service"]["ExecStart"]
    program = re.search(r"path=(\S+)", start)
    if not program or "$SLURMD_OPTIONS" not in start:
        raise RefusalError("slurmd.service does not pass $SLURMD_OPTIONS to slurmd; add that to its ExecStart")
    version = run(program[1], "-V").stdout.split()[-1]
    if not (22, 5) <= _release(version) <= _release(master_version):
        raise RefusalError(
            f"slurmd is {version}; it must be 22.05 or later, and not newer than the master's {master_version}"
        )


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2]))
