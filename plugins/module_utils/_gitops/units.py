"""The timer, the service and the command."""

from __future__ import annotations

import shlex
from pathlib import Path

from .._common.files import MANAGED, File
from .._common.systemd import unit_word
from .layout import NAME, Layout, own_file
from .settings import Settings


def launcher(layout: Layout, python: Path) -> File:
    command = shlex.join([str(python), "-I", str(layout.program)])
    return own_file(f'#!/bin/sh\n# {MANAGED}\nexec {command} "$@"\n', 0o755)


def service(layout: Layout) -> File:
    text = f"""\
# {MANAGED}
[Unit]
Description=Bring this host to what Git declares
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
Type=oneshot
ExecStart={unit_word(layout.launcher, in_command=True)} run
SuccessExitStatus=TEMPFAIL
SyslogIdentifier={NAME}
# Containers that a run starts must outlive it. The program ends its own processes, on a stop and at its time limit.
KillMode=process
# Nor may one of them that runs out of memory end a run.
OOMPolicy=continue
"""
    return own_file(text, 0o644)


def timer(settings: Settings) -> File:
    text = f"""\
# {MANAGED}
[Unit]
Description=Pull from Git at intervals

[Timer]
OnActiveSec={min(settings.interval_seconds, 15)}
OnUnitInactiveSec={settings.interval_seconds}
RandomizedDelaySec={settings.jitter_seconds}
AccuracySec=1

[Install]
WantedBy=timers.target
"""
    return own_file(text, 0o644)
