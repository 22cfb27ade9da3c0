"""The systemd units, and the shell script that starts the program."""

from __future__ import annotations

import shlex
from pathlib import Path

from .._common.files import MANAGED, File
from .._common.systemd import unit_word
from .layout import NAME, Layout
from .settings import Settings


def launcher(layout: Layout, python: Path) -> File:
    command = shlex.join([str(python), "-I", str(layout.program)])
    return File(f'#!/bin/sh\n# {MANAGED}\nexec {command} "$@"\n'.encode(), 0o755)


def service(layout: Layout) -> File:
    text = f"""\
# {MANAGED}
[Unit]
Description=Apply this host's configuration from Git
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
Type=oneshot
ExecStart={unit_word(layout.launcher, in_command=True)} run
SuccessExitStatus=TEMPFAIL
SyslogIdentifier={NAME}
# Containers that a run starts must keep running. The program stops its other processes itself.
KillMode=process
# A container that runs out of memory must not stop the run.
OOMPolicy=continue
"""
    return File(text.encode())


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
    return File(text.encode())
