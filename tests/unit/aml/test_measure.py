"""aml_measure against the stand-in's Resource Manager and Azure Monitor, with a simulated model and clock."""

import math
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest
import yaml
from ansible_collections.mlfleet.ops.plugins.module_utils._aml import load_check, measure
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.load_check import Report
from ansible_collections.mlfleet.ops.plugins.module_utils._common.declared import parse
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError

from lab.azure.account import WORKSPACE
from lab.web import Response
from tests.unit.aml.support import blue, shop

ASKED = {"endpoint": "shop", "deployment": "blue", "request": {"data": [1]}}


@dataclass
class Model:
    """On an instance of 2 cores and 7 GiB, which uses 5% of them and 10% of its memory by itself."""

    cloud: object
    seconds: float = 0.5
    cpu_fraction: float = 0.05
    worker_mib: float = 100
    parallel: int = 1000  # what a service behind it can do at once
    fails_from: int = 1000  # callers
    reported: bool = True
    after_a_step: object = lambda: None
    now: float = 1_800_000_017.0
    workers: int = 1
    callers: list = field(default_factory=list)
    said: list = field(default_factory=list)

    def deploy(self, workers=1, **properties):
        self.workers = workers
        settings = {"requestSettings": {"maxConcurrentRequestsPerInstance": workers}}
        live = self.cloud.hand_made(environmentVariables={"WORKER_COUNT": str(workers)}, **settings, **properties)
        self.cloud.live()["properties"]["traffic"] = {}
        return live

    def measure(self, check_mode=False, **options):
        self.cloud.azure.writes.clear()
        asked = parse(measure.Measurement, ASKED | options, "measurement")
        outcome = measure.run(self.cloud.connect(), asked, self.said.append, check_mode)
        assert (outcome.changes, self.cloud.azure.writes) == ([], [])
        return outcome

    def refuses(self, **options):
        with pytest.raises(RefusalError) as caught:
            self.measure(**options)
        return str(caught.value)

    def pass_time(self, seconds, busy=0):
        cpu, memory = 5 + 50 * busy * self.cpu_fraction, 10 + 100 * self.workers * self.worker_mib / 7168
        for moment in range(0, math.ceil(seconds) * self.reported, 10):
            path = f"{WORKSPACE}/onlineEndpoints/shop/deployments/blue"
            self.cloud.azure.endpoints.metrics.add_usage(path, "0", min(cpu, 100), memory, self.now + moment)
        self.now += seconds

    def call(self, _arm, _endpoint, _deployment, check, for_seconds=None):
        status = 424 if check.callers >= self.fails_from else 200
        busy = min(check.callers, self.workers, self.parallel, 2 / self.cpu_fraction)
        seconds = for_seconds or self.seconds
        self.pass_time(seconds, busy)
        if for_seconds:
            self.callers.append(check.callers)
            self.after_a_step()
        answers = [(status, self.seconds * check.callers / busy)] * round(seconds * busy / self.seconds)
        return Report(check, answers, seconds)


@pytest.fixture
def model(cloud, monkeypatch):
    model = Model(cloud)
    metrics = cloud.azure.endpoints.metrics
    metrics.minute, metrics.delay, metrics.clock = 60, 120, lambda: model.now
    clock = SimpleNamespace(time=metrics.clock, monotonic=metrics.clock, sleep=model.pass_time)
    monkeypatch.setattr(measure, "time", clock)
    monkeypatch.setattr(load_check, "run", model.call)
    return model


def test_the_printed_load_can_be_pasted_and_gives_the_sizes_that_were_announced(cloud, model):
    model.deploy(workers=4)
    details = model.measure(concurrent_clients=20).details
    assert details["summary"][:11] == [
        "shop/blue, with 1 instance(s) of 4 worker(s):",
        "   callers  served/s       p95    failed       CPU    memory",
        "         0       0.0         -         0        5%       16%",
        "         1       2.0   0.500 s         0        8%       16%",
        "         2       4.0   0.500 s         0       10%       16%",
        "         4       8.0   0.500 s         0       15%       16%",
        "         8       8.0   1.000 s         0       15%       16%",
        "",
        "load: {seconds_per_request: 0.5, p95_seconds_per_request: 0.5, concurrent_clients: 20, cpu_fraction: 0.05, "
        "model_memory_mib: 235}",
        "",
        "It needs 1 instance(s) of 10 worker(s), which should serve 20 requests a second, 95% within 1 s.",
    ]
    assert "shop/blue: step 4 of 5: 4 caller(s), 8.0 requests a second, p95 0.5 s" in model.said
    assert "waiting for CPU and memory" in model.said[-1]
    cloud.settles(shop(blue(**yaml.safe_load(details["summary"][8]))))
    assert cloud.live("blue")["properties"]["environmentVariables"]["WORKER_COUNT"] == "10"


@pytest.mark.parametrize(("worker_mib", "workers"), [(1536, 1), (1536, 3), (100, 1), (3000, 2)])
def test_the_measured_memory_never_gives_more_workers_than_fit(cloud, model, worker_mib, workers):
    model.worker_mib = worker_mib
    model.deploy(workers)
    details = model.measure(concurrent_clients=80).details
    sized = cloud.run(shop(blue(load=details["load"], max_instances=50), adopt=True), check=True).details["capacity"]
    assert 716.8 + sized["shop"]["blue"]["worker_count"] * worker_mib <= 0.7 * 7168
    assert "measure again" in details["summary"][-1]


def test_workers_that_got_no_request_do_not_count_as_holding_the_model(model):
    model.deploy(workers=8)
    assert model.measure(max_callers=2).details["load"]["model_memory_mib"] == math.ceil((716.8 + 800) / 2 - 45)
    assert model.callers == [1, 2]


@pytest.mark.parametrize(
    ("fraction", "workers", "found"), [(1.05, 1, 1), (1.9, 1, 1.9), (0.5, 8, 0.47), (1e-4, 1, 0.01)]
)
def test_the_cpu_is_counted_above_idle_and_before_requests_queue(model, fraction, workers, found):
    model.cpu_fraction = fraction
    model.deploy(workers)
    load = model.measure().details["load"]
    assert (load["seconds_per_request"], load["cpu_fraction"]) == (0.5, found)
    assert "workers_per_instance" not in load


def test_a_limit_that_is_not_the_cpu_limits_the_workers(model):
    model.parallel = 4
    model.deploy(workers=16)
    details = model.measure().details
    assert (details["load"]["workers_per_instance"], details["load"]["seconds_per_request"]) == (4, 0.5)
    assert "More than 4 caller(s) added no throughput" in details["summary"][-1]


@pytest.mark.parametrize(("reported", "options"), [(False, {}), (True, {"step_seconds": 50})])
def test_missing_figures_are_not_taken_for_zero(model, reported, options):
    model.reported = reported
    model.deploy(workers=2)
    outcome = model.measure(max_wait_seconds=240, **options)
    assert outcome.details["load"]["workers_per_instance"] == 2
    assert not {"cpu_fraction", "model_memory_mib"} & outcome.details["load"].keys()
    assert "gave no CPU and memory" in outcome.warnings[0]


@pytest.mark.parametrize(
    ("made", "options", "callers", "reason"),
    [
        ({"instanceType": "Standard_NC4as_T4_v3"}, {}, [0, 1, 2, 4], "fit on a GPU"),
        ({}, {"server": "other"}, [0, 1, 2, 4], "cannot set the workers"),
        ({"kubernetes": True}, {}, [1, 2], "Kubernetes"),
    ],
)
def test_where_usage_cannot_tell_the_load_has_the_workers_that_were_seen(model, made, options, callers, reason):
    model.deploy(workers=2, **made)
    details = model.measure(**options).details
    assert [step["callers"] for step in details["steps"]] == callers
    assert details["load"]["workers_per_instance"] == 2
    assert reason in details["summary"][-1]


@pytest.mark.parametrize(("key", "kind"), [("traffic", "live"), ("mirrorTraffic", "mirrored")])
def test_traffic_is_refused_unless_told_and_then_keeps_its_places(cloud, model, key, kind):
    model.deploy(workers=2)
    cloud.live()["properties"][key] = {"blue": 10}
    assert f"has 10% of the {kind} traffic" in model.refuses(deployment="Blue")
    assert model.callers == []
    model.measure(allow_live_traffic=True)
    assert model.callers == [1, 2]


def test_it_ends_when_the_deployment_gets_traffic_or_is_scaled(cloud, model):
    live = model.deploy()
    model.after_a_step = lambda: live["sku"].update(capacity=2)
    assert "changed or scaled" in model.refuses()
    model.after_a_step = lambda: cloud.live()["properties"].update(traffic={"blue": 100})
    assert "allow_live_traffic" in model.refuses()
    assert model.callers == [1, 1]


def test_it_stops_at_the_first_failure_and_uses_the_steps_before(model):
    model.deploy(workers=8)
    model.fails_from = 4
    details = model.measure().details
    assert (model.callers, details["load"]["concurrent_clients"]) == ([1, 2, 4], 2)
    assert details["summary"][-1].startswith("It stopped at 4 callers. 1440 of 1440 requests got 424")
    model.fails_from = 1
    assert "fails with one caller" in model.refuses()


@pytest.mark.parametrize(("seconds", "request_bytes"), [(0.01, 10), (0.5, 400_000)])
def test_it_leaves_half_of_the_endpoints_limits_to_the_other_deployments(model, seconds, request_bytes):
    model.seconds = seconds
    model.deploy(workers=16)
    assert "stopped before 4 callers" in model.measure(request="x" * request_bytes).details["summary"][-1]


def test_check_mode_tells_the_steps_and_sends_nothing(model):
    model.deploy(workers=25)
    summary = model.measure(check_mode=True).details["summary"]
    assert summary[0] == "shop/blue: steps of 0, 1, 2, 4, 7, 13, 25, 50 callers, which take 24 minute(s)."
    assert model.callers == []


def test_a_missing_permission_is_found_before_the_first_request(cloud, model):
    model.deploy()
    cloud.azure.intercept = lambda request: Response.json({}, 403) if "/metrics" in request.target else None
    assert "Microsoft.Insights/metrics/read" in model.refuses()
    assert model.said == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"deployment": "green"}, "shop/green does not exist"),
        ({"request": None}, "exactly one of request and request_file"),
        ({"request": None, "request_file": "/nowhere.json"}, "/nowhere.json is missing"),
        ({"concurrent_clients": 5, "requests_per_second": 5}, "exactly one of concurrent_clients"),
        ({"max_caller": 5}, "did you mean max_callers"),
        ({"step_seconds": 0}, "step_seconds is 0"),
    ],
)
def test_a_bad_measurement_is_named(model, options, words):
    model.deploy()
    assert words in model.refuses(**options)
