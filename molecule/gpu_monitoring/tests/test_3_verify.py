"""Each link of the chain, broken in turn."""

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._gpu.objects import Key

from lab.workspace import wait_for
from tests.playbooks import play

API_SERVICE = Key("APIService", "", "v1beta1.custom.metrics.k8s.io")


def entry(name, **fields):
    return {"workload": f"Deployment/{name}", "max_replicas": 2, "targets": {"gpu_utilization": "70%"}, **fields}


def test_the_playbook_passes_on_a_whole_chain_and_fails_on_a_broken_one(site, role):
    role.wait_until_whole()
    assert not play("playbooks/verify.yml", "--limit=gpu_clusters").changed
    site.console(metrics_api_fault="other pods")
    run = play("playbooks/verify.yml", "--limit=gpu_clusters", succeeds=False)
    assert run.says("metrics API: gpu_utilization_percent for Deployment default/ranker: its samples name other pods")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"metrics_api_fault": "down"}, "the API is registered but fails"),
        ({"metrics_api_fault": "no rules"}, "the API does not list the metric; load adapter-rules.yaml"),
        ({"metrics_api_fault": "no rules"}, "HPA: ranker: FailedGetPodsMetric"),
        ({"exporters_answer": False}, "prometheus: job gpu-monitoring-dcgm has targets but no DCGM_FI_DEV_FB_USED"),
    ],
)
def test_a_fault_of_the_platform(site, role, fault, words):
    role.wait_until_whole()
    site.console(**fault)
    role.wait_for_broken(words)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"exporters": {"tke": {"node_selector": {"no": "such"}}}}, "elastic-gpu-exporter matches no node"),
        ({"exporters": {"tke": {"tolerations": []}}, "namespace": "elsewhere"}, "matches no node"),
        ({"exporters": {"dcgm": {"image": "dcgm-exporter:never-starts"}}}, "dcgm-exporter is ready on 0 of 1 nodes"),
        ({"scraping": {"enabled": False}}, "prometheus: it does not scrape the dcgm exporter"),
    ],
)
def test_a_fault_of_the_settings(role, changes, words):
    role.converge(**changes)
    role.wait_for_broken(words, **changes)


def test_an_exporter_that_never_starts_raises_its_alert(site, role):
    role.converge(exporters={"dcgm": {"image": "dcgm-exporter:never-starts"}})
    wait_for("the alert", lambda: site.query('ALERTS{alertname="GpuExporterDown",daemonset="dcgm-exporter"}'), 30)


def test_faults_of_a_workload(site, role):
    site.deploy("no-gpu", "dcgm")
    site.deploy("stuck", "dcgm", containers=[{"name": "server", "image": "never-starts"}])
    site.deploy("astray", "dcgm", nodeName="other-1")
    entries = [entry(name) for name in ("no-gpu", "stuck", "astray", "missing")]
    for words in (
        "prometheus: no GPU series names a pod of Deployment default/no-gpu",
        "Deployment default/no-gpu: the API knows the metric, but has no sample for these pods",
        "HPA: Deployment default/no-gpu has none named no-gpu",
        "workload: Deployment default/stuck has no ready pod",
        "exporter: none is ready on other-1, where Deployment default/astray runs",
        "workload: Deployment default/missing does not exist",
    ):
        role.wait_for_broken(words, *entries)
    role.wait_for_broken(
        "HPA: ranker scales Deployment default/ranker, not", autoscalers=[{**entry("no-gpu"), "name": "ranker"}]
    )
    too_high = entry("two-tke", source="tke", targets={"gpu_memory_used": "12TiB"})
    role.wait_for_broken("is 12 GiB and its target 12 TiB, a thousand times apart", too_high)


def test_a_missing_exporter_prometheus_and_metrics_api(site, role):
    role.converge(sources=["dcgm"])
    role.wait_for_broken("exporter: the cluster has none for tke")
    role.wait_for_broken("prometheus: it gives no usable answer", prometheus="http://127.0.0.1:1")
    live = site.kube.get(API_SERVICE)
    assert "mlfleet" not in str(live["metadata"])
    site.kube.delete(live)
    role.wait_for_broken("the cluster has no custom metrics API")
    site.create({**live, "metadata": {"name": API_SERVICE.name}})
