"""The queueing model against a simulation of both ways in which Azure's front end may spread requests."""

import heapq
import math
import random
from dataclasses import dataclass, field

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._aml import sizing
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.sizing import Load
from hypothesis import given, settings
from hypothesis import strategies as st

# A request takes one second on average.
TIMES = {
    "steady": lambda chance: 1.0,
    "varying": lambda chance: chance.gammavariate(4, 0.25),
    "exponential": lambda chance: chance.expovariate(1),
}
P95 = {"steady": 1, "varying": 1.94, "exponential": 3}
both_ways = pytest.mark.parametrize("in_turn", [False, True], ids=["one queue", "in turn"])


@dataclass
class Simulation:
    workers: int
    instances: int
    in_turn: bool = False
    times: str = "steady"
    latencies: list[float] = field(default_factory=list)

    def __post_init__(self):
        queues = self.instances if self.in_turn else 1
        self.free_at = [[0.0] * (self.workers * self.instances // queues) for _queue in range(queues)]
        self.chance, self.ends = random.Random(1), []

    def serve(self, now):
        queue = self.free_at[len(self.latencies) % len(self.free_at)]
        end = max(queue[0], now) + TIMES[self.times](self.chance)
        heapq.heapreplace(queue, end)
        heapq.heappush(self.ends, end)
        self.latencies.append(end - now)

    def share_refused(self, rate, requests=40_000):
        now = 0.0
        for _request in range(requests):
            now += self.chance.expovariate(rate)
            while self.ends and self.ends[0] <= now:
                heapq.heappop(self.ends)
            if len(self.ends) < 2 * self.workers * self.instances:
                self.serve(now)
        return 1 - len(self.latencies) / requests

    def throughput(self, callers, requests=10_000):
        self.ends = [0.0] * callers
        for _request in range(requests):
            self.serve(heapq.heappop(self.ends))
        return requests / max(self.ends)

    def percentile(self, share):
        return sorted(self.latencies)[math.ceil(share * len(self.latencies)) - 1]


def at_rate(rate, **more):
    return Load(1, requests_per_second=rate, **more)


RATES = [(0.7, 3), (3, 1), (25, 1), (3, 2), (25, 2), (12, 4), (50, 4), (50, 25)]


@both_ways
@pytest.mark.parametrize(("rate", "workers"), RATES)
def test_the_planned_count_refuses_at_most_one_in_a_thousand(rate, workers, in_turn):
    instances = sizing.instances_for(at_rate(rate), workers)
    # To cover exponential times, lone workers that get requests in turn would need over 1.25 times the fewest.
    for times in ("steady", "varying" if in_turn and workers == 1 else "exponential"):
        assert Simulation(workers, instances, in_turn, times).share_refused(rate) <= 0.001


@pytest.mark.parametrize(("rate", "workers"), [*RATES, (100, 1), (100, 2)])
def test_the_planned_count_is_at_most_a_quarter_above_the_fewest_plus_one(rate, workers):
    too_few = math.ceil((sizing.instances_for(at_rate(rate), workers) - 1) / 1.25) - 1
    assert too_few < 1 or Simulation(workers, too_few).share_refused(rate, 10_000) > 0.001


@both_ways
@pytest.mark.parametrize(("rate", "workers"), RATES)
def test_a_rates_p95_is_predicted_within_a_fifth(rate, workers, in_turn):
    instances = sizing.instances_for(at_rate(rate), workers)
    simulation = Simulation(workers, instances, in_turn)
    simulation.share_refused(rate, 10_000)
    predicted = sizing.predict(at_rate(rate), workers, instances, "managed")
    assert predicted.p95_seconds == pytest.approx(simulation.percentile(0.95), rel=0.2)


@pytest.mark.parametrize(("times", "in_turn"), [("steady", False), ("steady", True), ("varying", False)])
@pytest.mark.parametrize(("callers", "workers", "instances"), [(50, 25, 1), (50, 2, 13), (36, 6, 3), (10, 4, 3)])
def test_callers_get_the_predicted_throughput_and_p95(callers, workers, instances, times, in_turn):
    predicted = sizing.predict(Load(1, callers, p95_seconds_per_request=P95[times]), workers, instances, "managed")
    simulation = Simulation(workers, instances, in_turn, times)
    assert predicted.requests_per_second == pytest.approx(simulation.throughput(callers), rel=0.05)
    assert predicted.p95_seconds == pytest.approx(simulation.percentile(0.95), rel=0.1)


@both_ways
@pytest.mark.parametrize("times", TIMES)
@pytest.mark.parametrize(("workers", "instances"), [(25, 1), (2, 2), (6, 3), (2, 13), (1, 25)])
def test_the_timeout_covers_the_wait_of_a_full_deployment(workers, instances, times, in_turn):
    callers = 2 * workers * instances
    load = Load(10, callers, p95_seconds_per_request=10 * P95[times])  # slow, so that the least timeout hides nothing
    simulation = Simulation(workers, instances, in_turn, times)
    simulation.throughput(callers)
    assert 10_000 * simulation.percentile(0.999) <= sizing.timeout_ms(load, instances, "managed")


@pytest.mark.parametrize("share", [0.01, 0.1, 0.5, 0.9])
def test_a_share_of_the_callers_gets_room_for_their_chance_meetings(share):
    load = Load(1, 50)
    instances = sizing.instances_for(load, 2, share=share)
    assert share * sizing.instances_for(load, 2) < instances <= sizing.instances_for(load, 2)
    assert 4 * instances >= 50 or Simulation(2, instances).share_refused(50 * share) <= 0.001


@settings(derandomize=True, deadline=None)
@given(st.floats(0.01, 100), st.integers(1, 60))
def test_one_instance_is_the_textbook_queue(rate, workers):
    weights = [math.prod(rate / min(k, workers) for k in range(1, n + 1)) for n in range(2 * workers + 1)]
    assert sizing.serves(at_rate(rate), workers, 1) == (weights[-1] / sum(weights) <= 0.001)


@settings(derandomize=True, deadline=None)
@given(st.floats(0.01, 2000), st.integers(1, 40), st.sampled_from(["managed", "kubernetes"]))
def test_one_limit_for_all_never_needs_more_than_a_limit_for_each(rate, max_workers, kind):
    load = at_rate(rate)
    workers, instances = sizing.fewest(load, max_workers, kind)
    assert sizing.serves(load, workers, instances, kind)
    assert instances == 1 or not sizing.serves(load, max_workers, instances - 1, kind)
    assert sizing.serves(load, *sizing.fewest(load, max_workers, kind, pooled=False), kind)
    assert 0.999 * rate / instances <= sizing.rate_per_instance(load, workers, instances, kind) + 0.001 < workers


def test_the_largest_load_is_sized_too():
    workers, instances = sizing.fewest(Load(60, requests_per_second=100_000), 2, "managed")
    assert 6_000_000 < workers * instances < 1.25 * 6_000_000
