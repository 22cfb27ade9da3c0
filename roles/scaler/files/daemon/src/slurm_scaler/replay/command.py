"""From the arguments to the outcomes."""

from __future__ import annotations

import argparse
import importlib.util
import json
import sys
from collections.abc import Iterator, Mapping

from tqdm import tqdm

from .. import config_file
from ..config import Settings
from ..errors import ScalerError
from . import report, trace
from .player import Player
from .simulation import Conditions


def run(arguments: argparse.Namespace) -> Iterator[str]:
    if arguments.chart and not importlib.util.find_spec("matplotlib"):
        raise ScalerError('--chart needs matplotlib. In a clone: pip install "./roles/scaler/files/daemon[plot]"')
    settings = _priced(config_file.load(arguments.config, trusted_only=False, offline=True), arguments.price)
    if settings.as_.scale_out == "metric":
        _note("a scaling group's policy cannot be simulated, so this replay uses `as.scale-out: desired`")
        settings = settings.model_copy(update={"as_": settings.as_.model_copy(update={"scale_out": "desired"})})
    maximums = _by_pool(arguments.max_nodes, settings)
    conditions = Conditions(arguments.boot_seconds, arguments.removal_seconds, arguments.stable_nodes, maximums)
    variants = [with_idle_time(settings, seconds) for seconds in arguments.scale_in_time or ()] or [settings]
    history, _left_out = trace.read(arguments.trace, _note)

    outcomes = []
    with tqdm(total=len(history) * len(variants), unit="job", leave=False, disable=not sys.stderr.isatty()) as progress:
        for variant in variants:
            player = Player(variant, conditions)
            player.progress = progress.update
            outcomes.append(player.play(history))
    for cause, jobs in player.left_out.most_common():  # the same at each idle time
        _note(f"skipped {jobs:,} of the jobs, because {cause}")

    yield from [json.dumps(list(map(report.data, outcomes)), indent=2)] if arguments.json else report.lines(outcomes)
    if arguments.chart:
        from . import chart

        chart.draw(outcomes, arguments.chart)


def with_idle_time(settings: Settings, seconds: float) -> Settings:
    change = {"scale_in_time": seconds}
    pools = {name: pool.model_copy(update=change) for name, pool in settings.pools.items()}
    return settings.model_copy(update={"slurm": settings.slurm.model_copy(update=change), "pools": pools})


def _priced(settings: Settings, price: float | None) -> Settings:
    if price is None:
        return settings
    if len(settings.pools) > 1:
        raise ScalerError("--price works only with one pool; set `price` for each pool in the config")
    pools = {name: pool.model_copy(update={"price": price}) for name, pool in settings.pools.items()}
    return settings.model_copy(update={"slurm": settings.slurm.model_copy(update={"price": price}), "pools": pools})


def _by_pool(maximums: Mapping[str, int], settings: Settings) -> dict[str, int]:
    if unknown := maximums.keys() - {"", *settings.pools}:
        raise ScalerError(f"--max-nodes names {', '.join(sorted(unknown))}, which is not one of the config's pools")
    shared = dict.fromkeys(settings.all_pools, maximums[""]) if "" in maximums else {}
    return {**shared, **maximums}


def _note(text: str) -> None:
    print(f"scaler: {text}", file=sys.stderr)
