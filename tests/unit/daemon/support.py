import json
from pathlib import Path

import pytest
import yaml

from lab.huawei import account
from slurm_scaler import config_file
from slurm_scaler.checks import verify
from slurm_scaler.metrics import StatusCollector
from slurm_scaler.slurm.commands import SlurmCommands
from slurm_scaler.slurm.model import Request
from tests.simulation.world import World

AK, SK = next(iter(account.SECRET_KEYS.items()))
ONE_NODE = Request()


def config_text(**sections):
    """A valid file with some keys replaced. Pass `as` as `scaling`, and write `_` for `-`."""
    config = {
        "user": {"ak": AK, "sk": SK, "project": account.PROJECT},
        "as": {"endpoint": "http://127.0.0.1:1", "group": account.GROUP.id},
        "slurm": {"variable-partition": "burst", "cpu": 4},
    }
    for section, keys in sections.items():
        renamed = {key.replace("_", "-"): value for key, value in keys.items()}
        config.setdefault("as" if section == "scaling" else section, {}).update(renamed)
    return yaml.safe_dump(config)


def settings(**sections):
    return config_file.parse(config_text(**sections).encode())


def nodes(count):
    return Request(tasks=count, min_nodes=count, max_nodes=count)


def elastic(world):
    return sorted(name for name in world.slurm.records if name.lower().startswith("node-"))


def instance_of(world, name):
    return next(key for key, (hostname, _address) in world.machines.running.items() if hostname == name)


def with_idle_nodes(count, world=None, **sections):
    world = world or World(settings(**sections))
    world.slurm.submit(nodes(count), 10)
    world.run(150)
    assert (len(elastic(world)), world.slurm.jobs) == (count, {})
    return world


def run_until(world, condition):
    for _round in range(1000):
        if condition():
            return
        world.run(1)
    pytest.fail("it never happened")


def spy(monkeypatch, world, target, method):
    calls, real = [], getattr(target, method)

    def recording(*arguments, **fields):
        calls.append((world.clock.monotonic(), *arguments, *fields.values()))
        return real(*arguments, **fields)

    monkeypatch.setattr(target, method, recording)
    return calls


def failing(error):
    def fail(*_arguments, **_fields):
        raise error

    return fail


class RecordedSlurm(SlurmCommands):
    """Answers as real Slurm did when lab/slurm/record.py asked it."""

    def __init__(self, version):
        super().__init__(lookup_seconds=600)
        recording = json.loads((Path(__file__).with_name("recorded") / f"slurm-{version}.json").read_text("utf-8"))
        self.version = version
        self.now, self.job_ids = recording["at"], recording["jobs"]
        self.outputs = {command: "\n".join(lines) for command, lines in recording["outputs"].items()}
        self.commands = []

    def run(self, *command, time_format="", answered=None):
        self.commands.append(command)
        marker = time_format.partition("-")[2]
        return self.outputs[" ".join(command)].replace("<marker>", marker)

    def waiting(self, name):
        return next(job for job in self.read().waiting if job.id.partition("_")[0] == self.job_ids[name])


def last_round(world):
    return world.daemon.reporter.status.last_round


def metric(world, name):
    """The samples that are not zero, by their labels' values."""
    families = StatusCollector(world.daemon.reporter.status).collect()
    samples = (sample for family in families for sample in family.samples if sample.name == name and sample.value)
    return {" ".join(filter(None, sample.labels.values())): sample.value for sample in samples}


def broken_links(world):
    findings = verify.check(world.settings, world.slurm, world.daemon.reporter.status, world.clock.now())
    return {finding.link: finding.detail for finding in findings if not finding.ok}


def every(world, seconds, act):
    def again():
        act()
        world.clock.call_later(seconds, again)

    again()
