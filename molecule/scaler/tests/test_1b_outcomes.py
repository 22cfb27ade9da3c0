"""What administrators, users and health checks do to real Slurm. Each test starts and ends with an empty group."""

import pytest

from lab.workspace import wait_for

pytestmark = pytest.mark.usefixtures("ends_clean")


@pytest.fixture
def no_brakes(site):
    site.shell("scaler resume")  # so that the nodes of earlier tests do not speak for the image
    wait_for("the brakes to be lifted", lambda: not any(site.scaler("status")["picture"]["brakes"].values()))
    yield
    site.shell("scancel --partition=burst; scaler resume")


def running_on(site, job):
    wait_for(f"job {job} to run", lambda: site.jobs()[job][0] == "RUNNING")
    return site.jobs()[job][1]


def servers_until_protected_mode(site, meanwhile=lambda: None):
    bought = set()

    def is_protected():
        meanwhile()
        bought.update(site.cloud()["servers"])
        return site.scaler("status")["picture"]["brakes"]["protected"]

    wait_for("protected mode", is_protected, 240)
    return bought


def broken_links(site):
    return {finding["link"]: finding["detail"] for finding in site.scaler("verify")["findings"] if not finding["ok"]}


def test_a_maintenance_reservation_of_all_nodes_keeps_none_before_or_during_it(site):
    def reserve(name, start):
        site.shell(
            f"scontrol create reservation reservationname={name} starttime={start} duration=480 user=root "
            "flags=maint,ignore_jobs nodes=ALL"
        )

    reserve("later", "now+30days")
    try:
        first, second = (site.submit("--time=10", "sleep 600") for _job in range(2))
        _gone, kept = (running_on(site, job) for job in (first, second))
        site.shell(f"scancel {first}")
        site.wait_for_only([kept])

        reserve("now", "now")
        wait_for("the reservation to begin", lambda: "RESERVED" in site.nodes()[kept])
        site.shell(f"scancel {second}")
        site.wait_for_only([])
        site.cloud(limits=[0, 3])
        wait_for("a reserved placeholder to go", lambda: len(site.nodes()) == 1 + 3)
        assert site.shell("scontrol --oneliner show reservations").count("ReservationName=") == 2
    finally:
        site.shell("for name in later now; do scontrol delete reservationname=$name || true; done")


def test_an_odd_node_and_an_odd_job_stop_nothing_and_remove_takes_one_node(site):
    long, short = (site.submit("--no-requeue", "sleep 600") for _job in range(2))
    kept, _gone = (running_on(site, job) for job in (long, short))
    site.shell("scontrol create nodename=huge cpus=1024 realmemory=1000 state=future")
    site.shell("scontrol create partitionname=huge nodes=huge")
    try:
        odd = site.submit("--hold --partition=huge --cpus-per-task=1024")
        site.shell(f"scontrol update nodename={kept} cpubind=core; scancel {short}")
        site.wait_for_only([kept])
        assert (site.scaler("status")["errors"], site.jobs()[long][0]) == ([], "RUNNING")
        site.shell(f"scancel {odd}")
    finally:
        site.shell("scontrol delete partitionname=huge; scontrol delete nodename=huge")

    site.shell(f"scontrol update nodename={kept} state=drain reason=mine")
    assert site.scaler(f"remove {kept}")["jobs"] == [long]
    wait_for("our drain", lambda: "scaler: removing" in site.shell(f"scontrol show node {kept}"))
    assert site.jobs()[long][0] == "RUNNING"


def test_small_jobs_fill_the_stable_node_before_a_paid_one_also_after_a_reconfigure(site):
    site.cloud(limits=[1, 4])
    [paid] = wait_for("a node", site.elastic_nodes)
    site.shell("scontrol reconfigure")  # which makes Slurm 24.11 forget a dynamic node's weight
    wait_for("its weight", lambda: "Weight=101" in site.shell(f"scontrol show node {paid} || true"))
    site.shell(f"scontrol create partitionname=mixed nodes=master,{paid}")
    try:
        ran_on = site.shell("for job in $(seq 5); do srun --partition=mixed --mem=10 hostname; sleep 1; done")
    finally:
        site.shell("scontrol delete partitionname=mixed")
    assert ran_on.split() == ["master"] * 5


@pytest.mark.usefixtures("no_brakes")
def test_nodes_that_a_health_check_drains_are_replaced_until_protected_mode(site):
    def health_check():
        for name, state in site.elastic_nodes().items():
            if "DRAIN" not in state:
                site.shell(f"scontrol update nodename={name} state=drain reason='NHC: check_fs_mount: /home' || true")

    # Slurm would run a smaller job in the moment before the check.
    site.submit("--nodes=4", "sleep 600")
    assert 5 <= len(servers_until_protected_mode(site, health_check)) <= 8
    assert "NHC: check_fs_mount" in broken_links(site)["growth"]
    wait_for("the last nodes to go", lambda: health_check() or not site.cloud()["servers"])
    wait_for("the daemon to see that", lambda: not site.scaler("status")["picture"]["members"])
    assert site.scaler("demand")["nodes_needed"] == site.scaler("status")["picture"]["nodes_needed"]


@pytest.mark.usefixtures("no_brakes")
def test_a_prolog_that_fails_leads_to_protected_mode(site):
    site.shell("echo Prolog=/bin/false >> /etc/slurm/slurm.conf; scontrol reconfigure")
    try:
        wait_for("slurmctld", lambda: "/bin/false" in site.shell("scontrol show config || true"))
        for _job in range(6):
            site.submit("")
        assert 5 <= len(servers_until_protected_mode(site)) <= 8
        assert "Prolog" in broken_links(site)["brakes"]
    finally:
        site.shell("scancel --partition=burst; sed -i /^Prolog=/d /etc/slurm/slurm.conf; scontrol reconfigure")
