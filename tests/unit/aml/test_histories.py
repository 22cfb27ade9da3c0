"""Seeded histories of commits, reverts and failures. AML_HISTORIES=500 plays more of them."""

import copy
import math
import os
import random
import shutil
from contextlib import suppress

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError

from lab.azure import account
from tests.unit.aml.support import LOAD, shop
from tests.unit.aml.world import BROKEN, FRAGILE, GOOD, Killed, gated

NAMES = ("blue", "green", "red")
CALLERS = 40  # of the whole endpoint, at all times
CANARY = {"steps": [10, 50], "hold_seconds": 120, "min_requests": 1}
# Somebody else's, and far larger than this load.
TUNED = {"name": "legacy", "load": {**LOAD, "concurrent_clients": 2}, "max_instances": 1}


def callers_for(share):
    return math.ceil(CALLERS * share / 100)


class History:
    def __init__(self, world, seed):
        self.world, self.random = world, random.Random(seed)
        self.canary, self.autoscaled = seed % 2 == 0, seed % 3 == 0
        self.commits = [{"traffic": {"blue": 100}, "models": {"blue": "1"}, "spare": 0, "workers": 4}]
        self.writes_left, self.fault = math.inf, None
        world.azure.endpoints.quota_cores = 1000
        world.azure.endpoints.metrics.delay = 0
        world.run(self.declared(tuned=False))
        settings = {"maxConcurrentRequestsPerInstance": 8, "requestTimeout": "PT1M"}
        world.hand_made("legacy", instances=6, environmentVariables={"WORKER_COUNT": "8"}, requestSettings=settings)
        world.hand_made("theirs", instances=2)
        self.foreign = copy.deepcopy([world.live("legacy"), world.live("theirs")])
        world.wait(300)
        world.after_write, world.while_waiting = self.after_write, self.scale_in
        world.before_write = lambda: self.strikes("refusal") and account.invalid("", "No.").response
        world.fails_operation = lambda _resource: self.strikes("failure")

    def declared(self, tuned=True):
        commit, deployments = self.commits[-1], []
        for name in NAMES:
            clients = max(1, callers_for(commit["traffic"].get(name, 0)) + commit["spare"])
            load = {**LOAD, "concurrent_clients": clients, "workers_per_instance": commit["workers"]}
            count = (
                {"autoscale": {"min_instances": 1, "max_instances": 30}} if self.autoscaled else {"max_instances": 30}
            )
            if model := commit["models"].get(name):
                deployments.append(gated(name, model, load=load, server="azureml", **count))
            else:
                deployments.append({"name": name, "state": "absent"})
        canary = CANARY if self.canary else None
        return shop(*deployments, *[TUNED] * tuned, traffic=commit["traffic"], canary=canary)

    def commit(self):
        pick, new = self.random.choice, copy.deepcopy(self.commits[-1])
        models = GOOD * 2 + BROKEN + (FRAGILE if self.canary else ())
        for change in self.random.sample(["model", "traffic", "size", "revert"], pick([1, 1, 2])):
            if change == "model":
                new["models"][pick(sorted(new["models"]))] = pick(models)
            elif change == "traffic":
                new["traffic"] = dict(zip(self.random.sample(NAMES, 2), pick([[100], [100], [70, 30], [50, 50]])))
                kept = {name: model for name, model in new["models"].items() if pick([name in new["traffic"], True])}
                new["models"] = {**{name: pick(models) for name in new["traffic"]}, **kept}
            elif change == "size":
                new.update(spare=pick([0, 0, 16]), workers=pick([2, 4, 8]))
            else:
                new = copy.deepcopy(pick(self.commits[-3:]))
        self.commits.append(new)

    def strikes(self, fault):
        struck = self.fault == fault and self.writes_left <= 0
        self.fault = None if struck else self.fault
        return struck

    def after_write(self):
        self.check()
        if self.strikes("kill"):
            raise Killed
        self.writes_left -= 1

    def scale_in(self):
        """The worst autoscaler that still serves the present traffic."""
        world = self.world
        for setting in (item["properties"] for item in world.azure.monitor.all("autoscalesettings")):
            name, minimum = (
                setting["targetResourceUri"].rpartition("/")[2],
                setting["profiles"][0]["capacity"]["minimum"],
            )
            if name in world.deployments and world.live(name)["properties"]["provisioningState"] == "Succeeded":
                needed = math.ceil(callers_for(world.traffic.get(name, 0)) / 2 / world.serving[name].concurrency)
                world.scale(name, max(needed, int(minimum)))

    def check(self):
        world = self.world
        assert sum(world.traffic.values()) == 100
        assert [world.live("legacy"), world.live("theirs")] == self.foreign
        in_a_canary = "mlfleet-canary-at" in world.live()["tags"]
        for name, share in world.traffic.items():
            serving = world.serving[name]
            assert serving.places >= callers_for(share), (name, share, serving)
            assert serving.workers >= serving.concurrency
            assert serving.model not in BROKEN
            assert in_a_canary or share < 50 or serving.model not in FRAGILE

    def run(self, **options):
        with suppress(RefusalError, Killed):
            self.world.run(self.declared(), **options)
        self.fault = None
        self.check()

    def play(self, length):
        world, pick = self.world, self.random.choice
        for _event in range(length):
            self.commit()
            mishap = pick(["kill", "kill", "failure", "refusal", "pull", "none"])
            if mishap != "none":
                self.fault, self.writes_left = mishap, self.random.randrange(8)
                self.run(wait=mishap != "pull", retry=pick([False, True]))
                if pick([False, True]):
                    shutil.rmtree(world.folder / "state", ignore_errors=True)
                world.wait(60)
            if mishap == "none" or pick([False, True]):  # or the next commit finds the rollout unfinished
                self.run()
                before = world.state()
                self.run()
                assert (world.azure.writes, world.state()) == ([], before)
                self.scale_in()

    def end_well(self):
        """Whatever has happened, a good commit gets through, and leaves nothing temporary."""
        world = self.world
        self.commits.append({"traffic": {"green": 100}, "models": {"green": "3"}, "spare": 0, "workers": 4})
        world.run(self.declared(), retry=True)
        assert (world.traffic, world.deployments) == ({"green": 100}, ["green", "legacy", "theirs"])
        assert world.serving["green"].model == "3"
        assert "mlfleet-canary" not in world.state()
        assert "mlfleet-limits" not in world.state()
        assert (world.run(self.declared()).changes, world.azure.writes) == ([], [])


# In 74, a deployment that has failed is fixed and enlarged at once. In 78, an autoscaled one fails its gate.
# In 87, one is to lose workers behind a rollout that fails.
@pytest.mark.parametrize("seed", sorted({*range(int(os.environ.get("AML_HISTORIES", "4"))), 74, 78, 87}))
def test_callers_are_served_whatever_happens(world, seed):
    history = History(world, seed)
    history.play(5)
    history.end_well()
