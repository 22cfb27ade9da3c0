import hashlib
import json
from types import SimpleNamespace

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._aml import answers, documents, load_check
from ansible_collections.mlfleet.ops.plugins.module_utils._aml.load_check import LoadCheck, Report
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError
from ansible_collections.mlfleet.ops.plugins.module_utils._common.failures import Failures

from lab.azure.endpoints import ENDPOINTS
from lab.web import Response
from tests.unit.aml.support import shop

CHECK = LoadCheck(callers=3, requests=7, request={"data": [1]})


def answering(cloud, status, name="blue", body=b"", **properties):
    """Gives the list of the requests that reach that deployment."""
    cloud.hand_made(name, **properties)
    received = []
    front_end = SimpleNamespace(score=lambda request: received.append(request) or Response(status, body))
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
    assert load_check.run(cloud.connect(), "shop", "green", CHECK).problems() == []
    assert (blue, [request.body for request in green]) == ([], [b'{"data": [1]}'] * 7)


def test_a_private_endpoint_is_named_as_the_cause(cloud):
    answering(cloud, 200)
    cloud.live()["properties"]["publicNetworkAccess"] = "Disabled"
    with pytest.raises(RefusalError, match="public_network_access disabled"):
        load_check.run(cloud.connect(), "shop", None, CHECK)


def test_latency_counts_only_served_requests():
    replies = [(200, seconds) for seconds in range(1, 21)] + [(429, 0.001)] * 20
    check = LoadCheck(callers=10, requests=41, request="", max_failures=20, max_p95_seconds=18)
    report = Report(check, replies, seconds=4, unsent=1)
    assert [report.summary()[key] for key in ("requests_per_second", "p50_seconds", "p95_seconds")] == [5, 10, 19]
    assert report.problems() == [
        "1 requests were not sent within max_seconds (300).",
        "The p95 latency is 19 s, above max_p95_seconds (18).",
    ]


def test_the_report_reads_as_text_and_lists_failures_that_are_allowed():
    report = Report(LoadCheck(callers=1, requests=3, request="", max_failures=1), [(200, 1), (200, 2), (0, 1)], 4)
    assert report.passed
    assert report.text().splitlines() == [
        "2 of 3 requests were served in 4.0 s.",
        "That is 0.5 requests a second. Half took up to 1 s, and 95% up to 2 s.",
        "1 of 3 requests got no answer (the endpoint cannot be reached from this host, or max_seconds ran out).",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", ['{"问": 1}', '{"a":0.12345678901234567890, "a":1e400}\r\n', '{"a": 1}\n{"a": 2}\n'])
def test_a_sample_is_sent_as_it_was_typed_and_in_utf_8(tmp_path, encoding, text):
    (tmp_path / "sample.json").write_bytes(text.encode(encoding))
    assert LoadCheck(callers=1, request_file=str(tmp_path / "sample.json")).body() == text.encode()


@pytest.mark.parametrize("content", ['{"问": 1}'.encode("gbk"), b'"\xed\xa0\x80"'])
def test_a_sample_that_is_not_unicode_is_sent_only_with_another_content_type(tmp_path, content):
    (tmp_path / "sample").write_bytes(content)
    with pytest.raises(RefusalError, match="Save it as UTF-8"):
        LoadCheck(callers=1, request_file=str(tmp_path / "sample")).body()
    assert LoadCheck(callers=1, request_file=str(tmp_path / "sample"), content_type="text/csv").body() == content


def test_a_gate_holds_traffic_back_and_runs_only_when_there_is_traffic_to_gain(cloud):
    answering(cloud, 200)
    received = answering(cloud, 429, "green")
    declared = shop({"name": "green", "gate": {"callers": 2, "request": {}}}, traffic={"green": 100}, adopt=True)
    assert "load-check shop/green" in cloud.run(declared, check=True).changes
    assert "8 of 8 requests got 429" in cloud.fails(declared)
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


@pytest.mark.parametrize(
    ("body", "expected", "is_right"),
    [
        ("[14.0]", [14], True),
        ("[14.0000001]", [14], True),
        ("[14.01]", [14], False),
        ("[1000001]", [1000000], False),
        ("[14, 1]", [14], False),
        ("[true]", [1], False),
        ("[NaN]", [0.5], False),
        (f"1{'0' * 400}", 0.5, False),
        ('["14"]', [14], False),
        ('"[14]"', [14], True),
        ('{"id": 7, "scores": {"1": [0.5]}}', {"scores": {1: [0.5]}}, True),
        ('{"error": "no store"}', {"scores": None}, False),
        ("cat\n", "cat", True),
        ('"cat"', "cat", True),
        ("0", 0, True),
        ("", False, False),
        ('{"error": "no store"}', None, False),
        ('"{\\"error\\": {\\"code\\": 1}}"', None, False),
        ('{"value": 3, "error": 0.2}', None, True),
        ('{"value": 3, "error": ""}', None, True),
        pytest.param("[" * 100_000, None, True, id="deep"),
    ],
)
def test_an_answer_is_held_against_the_right_one(body, expected, is_right):
    assert answers.is_right(body.encode(), expected, 1e-5) == is_right


def test_one_wrong_answer_fails_and_is_shown_without_a_secret(cloud):
    answering(
        cloud,
        200,
        body=json.dumps({"error": 'no store at a"b-secret'}).encode(),
        environmentVariables={"URL": 'a"b-secret'},
    )
    report = load_check.run(cloud.connect(), "shop", None, LoadCheck(callers=1, requests=1, request="", max_failures=5))
    assert report.problems() == ["1 of 1 answers report an error, although their status is 200."]
    assert report.text().endswith('{"error": "no store at $URL"}')


def test_the_right_answer_may_be_in_a_file(tmp_path):
    check = LoadCheck(callers=1, request="", expect_file=str(tmp_path / "answer.json"))
    (tmp_path / "answer.json").write_text("[14]", encoding="utf-16")
    assert check.expected() == [14]
    (tmp_path / "answer.json").write_text("")
    with pytest.raises(RefusalError, match="has no answer in JSON"):
        check.check_files()


def test_a_gate_that_failed_under_the_released_version_is_still_remembered(cloud):
    answering(cloud, 200)
    received = answering(cloud, 200, "green")
    cloud.run(shop({"name": "green"}, adopt=True))
    gate = {"callers": 2, "request": {}}
    defaults = {"request_file": None, "content_type": "application/json", "requests": None, "max_seconds": 300}
    settings = {**gate, **defaults, "max_failures": 0, "max_p95_seconds": None}
    parts = [documents.patched(cloud.live("green"), {"tags": None}), settings, "b'{}'"]
    inputs = hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
    Failures(cloud.folder / "state", "").remember(f"{ENDPOINTS}/shop/deployments/green#gate", inputs, "It was slow.")
    assert "It was slow." in cloud.fails(shop({"name": "green", "gate": gate}, traffic={"green": 100}, adopt=True))
    assert received == []
