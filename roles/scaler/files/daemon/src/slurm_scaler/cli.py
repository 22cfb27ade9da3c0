"""The `scaler` command."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from . import logs, subcommands
from ._common.errors import RefusalError
from .context import Context
from .errors import ConfigError
from .replay import options as replay_options

DEFAULT_CONFIG = "/data/scalerConfig.yaml"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="scaler", description="Add and remove Slurm nodes on Huawei Cloud.")
    parser.add_argument("--observe", action="store_true", help="change nothing, and log what would be done")
    parser.set_defaults(json=False)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    default_config = os.environ.get("SCALER_CONFIG", DEFAULT_CONFIG)
    for function in (*subcommands.WITH_CONTEXT, subcommands.replay):
        name = function.__name__.replace("_", "-")
        command = commands.add_parser(name, help=function.__doc__, description=function.__doc__)
        command.set_defaults(function=function)
        command.add_argument(
            "--config", type=Path, default=default_config, metavar="FILE", help="the config file; default: %(default)s"
        )
        if name != "run":
            command.add_argument("--json", action="store_true", help="print the result as JSON")
        if name == "demand":
            command.add_argument("job", nargs="?", metavar="JOB", help="show only the job with this ID")
        if name == "remove":
            command.add_argument("node", metavar="NODE", help="the node's name, or its server's name or ID")
        if name == "pause":
            command.add_argument("--scale-in", action="store_true", help="stop only removals; still add nodes")
            command.add_argument("--reason", default="", help="a note for `scaler status` and the log")
        if name == "replay":
            replay_options.add_to(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    logs.to_console()
    try:
        if arguments.command == "replay":
            subcommands.replay(arguments)
            return 0
        answer = arguments.function(Context(arguments, trusted_only=arguments.command != "check-config"))
    except (RefusalError, OSError) as error:
        errors = error.faults if isinstance(error, ConfigError) else [str(error)]
        if arguments.json:
            print(json.dumps({"ok": False, "errors": errors}, indent=2))
        else:
            print(*(f"scaler: {line}" for line in errors), sep="\n", file=sys.stderr)
        return 1
    lines = [json.dumps({"ok": answer.ok, **answer.data}, indent=2)] if arguments.json else answer.lines
    for line in lines:
        print(line)
    return 0 if answer.ok else 1
