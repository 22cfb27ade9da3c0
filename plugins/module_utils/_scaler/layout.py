"""The files that make the daemon a service, and our record of them."""

from __future__ import annotations

import json
import shlex
from dataclasses import asdict, dataclass
from pathlib import Path

from .._common.files import MANAGED, File, read_file, write_file
from .._common.systemd import unit_word
from .releases import HOME, RELEASES, Release

SERVICE = "slurm-scaler.service"
UNIT = Path("/etc/systemd/system") / SERVICE
LAUNCHER = Path("/usr/local/bin/scaler")
RUNTIME_DIR = Path("/run/slurm-scaler")
CONFIG_NAME = "scalerConfig.yaml"
_RECORD = HOME / "rollout.json"


@dataclass
class Record:
    """The last rollout that came up, and the last that did not."""

    release: str = ""
    config: str = ""
    fingerprint: str = ""
    failed_fingerprint: str = ""
    failure: str = ""
    observing: bool = False
    jar_command: str = ""  # of the Java scaler that was taken over

    @classmethod
    def load(cls) -> Record:
        file = read_file(_RECORD)
        return cls(**json.loads(file.content)) if file else cls()

    def save(self) -> None:
        write_file(_RECORD, File(json.dumps(asdict(self), indent=2).encode(), 0o600))

    @property
    def installed(self) -> Release:
        return Release(RELEASES / self.release, self.observing)


def predecessor_of(config: Path) -> Path:
    """Where a config that was there before ours is kept until ours is removed."""
    return config.with_name(f"{config.name}.before-ansible")


def without_our_config(config: Path) -> dict[Path, File | None]:
    return {config: read_file(predecessor_of(config)), predecessor_of(config): None}


def launcher(release: Release, config: Path) -> File:
    text = f"""\
#!/bin/sh
# {MANAGED}
[ -n "$SCALER_CONFIG" ] || export SCALER_CONFIG={shlex.quote(str(config))}
exec {shlex.join(release.command)} "$@"
"""
    return File(text.encode(), 0o755)


def unit(release: Release, config: Path, state_dir: Path, log_dir: Path) -> File:
    """The service starts though a folder is missing or the log's disk is not mounted, and needs no room on any disk."""
    folders = " ".join(unit_word(f"-{folder}") for folder in sorted({state_dir, log_dir}))
    text = f"""\
# {MANAGED}
[Unit]
Description=Slurm scaler for Huawei Cloud
Wants=network-online.target
After=network-online.target remote-fs.target munge.service slurmctld.service
RequiresMountsFor={" ".join(map(unit_word, sorted({config.parent, state_dir})))}
StartLimitIntervalSec=0

[Service]
ExecStart={" ".join(release.command)} run --config {unit_word(config, in_command=True)}
SyslogIdentifier=scaler
Restart=always
RestartSec=5
WatchdogSec=600
NotifyAccess=main
UMask=0027
RuntimeDirectory={RUNTIME_DIR.name}
RuntimeDirectoryMode=0700
RuntimeDirectoryPreserve=yes

# Slurm lets only root change nodes. Beyond that, the daemon needs only to write in its folders.
CapabilityBoundingSet=CAP_DAC_OVERRIDE
NoNewPrivileges=yes
ProtectSystem=strict
ReadWritePaths={folders}
ProtectHome=read-only
TemporaryFileSystem=/tmp /var/tmp
PrivateDevices=yes
ProtectClock=yes
ProtectControlGroups=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
LockPersonality=yes
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM

[Install]
WantedBy=multi-user.target
"""
    return File(text.encode())
