import json

import jsonschema
import pytest
from ansible_collections.mlfleet.ops.plugins.filter.gpu_dashboard import gpu_dashboard
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError
from ansible_collections.mlfleet.ops.plugins.module_utils._gpu.catalog import READINGS, SOURCES
from ansible_collections.mlfleet.ops.plugins.module_utils._grafana import publishing as grafana
from ansible_collections.mlfleet.ops.plugins.module_utils._grafana.client import Grafana as Client

from lab import web
from lab.grafana import SUB_PATH, TOKEN, Grafana

UID = "mlfleet-gpu-tke"
CREATED = ["create Grafana folder GPU", f"create dashboard {UID}"]


@pytest.fixture
def server():
    server = Grafana()
    server.before_request = lambda request: None
    with web.serve(lambda request: server.before_request(request) or server.handle(request)) as port:
        server.url = f"http://127.0.0.1:{port}{SUB_PATH}"
        yield server


def publish(server, cluster="a", check=False, dashboard=None, folder="GPU", more=(), **options):
    client = Client({"url": server.url, "token": TOKEN, **options})
    return grafana.Publisher(client, folder, cluster, check).publish([dashboard or gpu_dashboard("tke"), *more])


@pytest.mark.parametrize("source", SOURCES)
def test_dashboards_fit_grafanas_schema(source, public_data):
    schema = json.loads((public_data / "grafana-dashboard.jsonschema.json").read_text())
    jsonschema.validate(gpu_dashboard(source), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({**gpu_dashboard(source), "panels": [{"type": "stat", "datasource": "name"}]}, schema)


@pytest.mark.parametrize("source", SOURCES)
def test_dashboards_use_current_panels_and_their_own_variables(source):
    dashboard = gpu_dashboard(source)
    panels = [panel for panel in dashboard["panels"] if panel["type"] != "row"]
    assert {panel["type"] for panel in panels} == {"stat", "gauge", "bargauge", "timeseries"}
    assert {panel["fieldConfig"]["defaults"]["unit"] for panel in panels} == {"none", "percent", "bytes", "watt"}
    assert {panel["datasource"]["uid"] for panel in panels} == {"${datasource}"}
    datasource, *selectors = dashboard["templating"]["list"]
    assert (datasource["name"], datasource["query"], "id" in dashboard) == ("datasource", "prometheus", False)
    assert [(item["name"], item["allValue"]) for item in selectors] == [
        (n, ".*") for n in ("cluster", "namespace", "pod")
    ]
    boxes = [panel["gridPos"] for panel in dashboard["panels"]]
    cells = [
        (x, y)
        for box in boxes
        for x in range(box["x"], box["x"] + box["w"])
        for y in range(box["y"], box["y"] + box["h"])
    ]
    assert len(cells) == len(set(cells))
    assert max(cells)[0] == 23


def test_the_manual_has_the_catalogs_table(root):
    page = (root / "docs/gpu_monitoring.md").read_text()
    for source in SOURCES.values():
        assert [name for name in (*source.series, *source.hpa_metrics.values()) if f"`{name}`" not in page] == []
    assert all(f"`{reading.name}` | {reading.title} |" in page for reading in READINGS)


@pytest.mark.parametrize("version", ["8.2.7", "9.5.2", "13.0.0-pre"])
def test_a_dashboard_is_written_once(server, version):
    server.version = version
    assert (publish(server, check=True).changes, server.writes) == (CREATED, 0)
    assert publish(server).changes == CREATED
    assert (publish(server).changes, server.writes) == ([], 2)
    stored = server.dashboards[UID]
    assert stored["meta"]["folderTitle"] == "GPU"
    assert isinstance(stored["dashboard"]["panels"][1]["datasource"], str) == (version == "8.2.7")


def test_an_edit_a_rename_and_a_move_are_updates_in_place(server):
    publish(server)
    server.dashboards[UID]["dashboard"]["refresh"] = "5s"
    [diff] = publish(server).diffs
    assert ('"5s"' in diff["before"], '"5s"' in diff["after"]) == (True, False)
    publish(server, dashboard={**gpu_dashboard("tke"), "title": "gpu / tke"}, folder="Other")
    assert [(item["dashboard"]["title"], item["meta"]["folderTitle"]) for item in server.dashboards.values()] == [
        ("gpu / tke", "Other")
    ]


def test_clusters_that_share_a_grafana_do_not_undo_each_other(server):
    publish(server, "a")
    writes = server.writes
    assert publish(server, "b").warnings == []
    assert "the inventory host a published it first" in publish(server, "b", folder="Elsewhere").warnings[0]
    grafana.remove({"remove_dashboards": False}, [UID], check_mode=False)
    assert server.writes == writes
    grafana.remove({"url": server.url, "token": TOKEN, "remove_dashboards": True}, [UID], check_mode=False)
    assert server.dashboards == {}


@pytest.mark.parametrize("version", ["9.5.2", "13.0.0"])
def test_a_race_with_another_cluster_is_survived(server, version):
    def let_the_other_go_first(request):
        if request.target.endswith("/dashboards/db"):
            server.before_request = lambda _request: None
            publish(server, "b")

    server.version, server.before_request = version, let_the_other_go_first
    assert publish(server, "a").changes == ["create Grafana folder GPU"]
    assert server.dashboards[UID]["dashboard"]["version"] == 1


def test_a_run_that_fails_half_way_lists_what_it_has_changed(server):
    def changes_before_failing_at(text, run):
        def fail(request):
            at_fault = request.method != "GET" and text in request.target + request.body.decode()
            return web.Response(500) if at_fault else None

        server.before_request = fail
        with pytest.raises(RefusalError) as caught:
            run()
        server.before_request = lambda _request: None
        return caught.value.details["changes"]

    second = gpu_dashboard("dcgm")
    assert publish(server, check=True, more=[second]).changes == [*CREATED, f"create dashboard {second['uid']}"]
    assert changes_before_failing_at(second["uid"], lambda: publish(server, more=[second])) == CREATED
    assert publish(server, more=[second]).changes == [f"create dashboard {second['uid']}"]
    options = {"url": server.url, "token": TOKEN, "remove_dashboards": True}
    deleted = changes_before_failing_at(second["uid"], lambda: grafana.remove(options, [UID, second["uid"]], False))
    assert deleted == [f"delete dashboard {UID}"]


def test_an_existing_folder_is_found_past_the_first_page(server):
    server.folders = {**{str(number): f"team {number}" for number in range(1000)}, "theirs": "gpu"}
    publish(server)
    assert server.dashboards[UID]["meta"]["folderUid"] == "theirs"


def test_what_cannot_be_written_is_explained(server):
    def refusal(**options):
        with pytest.raises(RefusalError) as caught:
            publish(server, **options)
        return str(caught.value)

    assert "Editor role" in refusal(token="wrong")
    assert "login proxy" in refusal(url=server.url.removesuffix(SUB_PATH))
    server.version = "7.5.0"
    assert (refusal(), server.writes) == ("Grafana's version is 7.5. Upgrade it to 8.2 or later.", 0)
    server.version = "9.5.2"
    publish(server, dashboard={**gpu_dashboard("tke"), "uid": "namesake"})
    assert "is titled 'GPU / TKE native nodes', rename or move that dashboard" in refusal()
    server.dashboards[UID] = server.dashboards.pop("namesake")
    server.dashboards[UID]["meta"]["provisioned"] = True
    assert "is provisioned from a file" in refusal(check=True)
