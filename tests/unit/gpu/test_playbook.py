from tests.playbooks import play


def test_slips_in_the_inventory_are_refused_without_showing_a_secret(tmp_path):
    hosts = tmp_path / "hosts.ini"
    hosts.write_text(
        "[gpu_clusters]\n"
        "misspelt gpu_monitoring_kubeconfig=/nowhere gpu_monitoring_autoscaler=[]\n"
        "inline gpu_monitoring_kubeconfig=\"{'token': 'hunter2'}\"\n"
    )
    run = play("site.yml", "-vvv", inventory=hosts, succeeds=False, gpu_monitoring_sources=["tke"])
    assert run.says(
        "gpu_monitoring_autoscaler is not a variable of this role; did you mean gpu_monitoring_autoscalers?"
    )
    assert run.says("must be the path of a file")
    assert "hunter2" not in run.output

    hosts.write_text("[gpu_clusters]\ncluster gpu_monitoring_kubeconfig=/nowhere\n")
    login = {"gpu_monitoring_sources": ["tke"], "gpu_monitoring_prometheus": {"url": "http://me:hunter2@127.0.0.1:1"}}
    run = play("playbooks/verify.yml", "-vvv", inventory=hosts, succeeds=False, **login)
    assert (run.says("hold no user or password"), "hunter2" in run.output) == (True, False)
