from types import SimpleNamespace

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._aml import load_check
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.load_check import LoadCheck, Report
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError

from lab.azure.endpoints import ENDPOINTS
from lab.web import Response
from tests.unit.aml.support import shop

CHECK = LoadCheck(callers=3, requests=7, request={"data": [1]})


def answering(cloud, status, name="blue"):
    """Gives the list of the requests that reach that deployment."""
    cloud.hand_made(name)
    received = []
    front_end = SimpleNamespace(score=lambda request: received.append(request) or Response(status))
    instances = SimpleNamespace(stop=lambda: None)
    cloud.azure.endpoints.running[f"{ENDPOINTS}/shop/deployments/{name}"] = instances, front_end
    return received


@pytest.mark.parametrize(
    ("status", "meaning"),
    [(429, "overloaded"), (408, "timed out"), (424, "container"), (503, "overloaded"), (504, "timed out")],
)
def test_each_refusal_is_explained_and_none_is_retried(cloud, status, meaning):
    received = answering(cloud, status)
    summary = load_check.run(cloud.connect(), "shop", None, CHECK).summary()
    (row,) = summary["statuses"]
    assert (len(received), row["count"], row["status"]) == (7, 7, status)
    assert meaning in row["meaning"]
    assert (summary["passed"], summary["p95_seconds"]) == (False, None)


@pytest.mark.parametrize("auth_mode", ["Key", "AMLToken", "AADToken"])
def test_it_signs_in_as_the_endpoint_asks_and_aims_at_one_deployment(cloud, auth_mode):
    blue, green = answering(cloud, 200), answering(cloud, 200, "green")
    cloud.live()["properties"]["authMode"] = auth_mode
    assert load_check.run(cloud.connect(), "shop", "green", CHECK).faults() == []
    assert (blue, [request.body for request in green]) == ([], [b'{"data": [1]}'] * 7)


def test_a_private_endpoint_is_named_as_the_cause(cloud):
    answering(cloud, 200)
    cloud.live()["properties"]["publicNetworkAccess"] = "Disabled"
    with pytest.raises(RefusalError, match="public_network_access disabled"):
        load_check.run(cloud.connect(), "shop", None, CHECK)


def test_latency_counts_only_served_requests():
    answers = [(200, seconds) for seconds in range(1, 21)] + [(429, 0.001)] * 20
    check = LoadCheck(callers=10, requests=41, request="", max_failures=20, max_p95_seconds=18)
    report = Report(check, answers, seconds=4)
    assert [report.summary()[key] for key in ("requests_per_second", "p50_seconds", "p95_seconds")] == [5, 10, 19]
    assert report.faults() == [
        "1 requests were not sent within max_seconds (300)",
        "p95 is 19 s, over max_p95_seconds (18)",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_sample_from_notepad_is_sent_as_plain_json(tmp_path, encoding):
    (tmp_path / "sample.json").write_text('{"问": 1}', encoding)
    assert LoadCheck(callers=1, request_file=str(tmp_path / "sample.json")).body() == '{"问": 1}'.encode()


def test_a_gate_holds_traffic_back_and_runs_only_when_there_is_traffic_to_gain(cloud):
    answering(cloud, 200)
    received = answering(cloud, 429, "green")
    declared = shop({"name": "green", "gate": {"callers": 2, "request": {}}}, traffic={"green": 100}, adopt=True)
    assert "load-check shop/green" in cloud.run(declared, check=True).changes
    assert "8 of 8 got 429" in cloud.fails(declared)
    assert "failed before" in cloud.refuses(declared)
    assert (len(received), cloud.live()["properties"]["traffic"]["blue"]) == (8, 100)

    received = answering(cloud, 200, "green")
    assert cloud.run(declared, retry=True).details["gates"]["shop/green"]["passed"]
    assert (cloud.run(declared).changes, len(received)) == ([], 8)


def test_a_netrc_file_does_not_replace_the_token(cloud, tmp_path, monkeypatch):
    received = answering(cloud, 200)
    (tmp_path / "netrc").write_text("default login someone password other\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    load_check.run(cloud.connect(), "shop", "blue", CHECK)
    assert len(received) == 7
