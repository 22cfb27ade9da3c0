"""What the role does on a master that already runs the scaler. The last two tests end without it."""

import shutil

import pytest
import yaml

from lab.huawei import account
from lab.workspace import wait_for
from tests.playbooks import ROOT, play

CONFIG = yaml.safe_load((ROOT / "inventories/lab/group_vars/slurm_master.yml").read_text())["scaler_config"]
STATE_DIR = "/var/lib/slurm-scaler"
FILES = "/data/scalerConfig.yaml /etc/systemd/system/slurm-scaler.service /usr/local/bin/scaler"


def config(**sections):
    return {name: {**CONFIG.get(name, {}), **sections.get(name, {})} for name in {**CONFIG, **sections}}


def converge(*options, **variables):
    return play("site.yml", "--limit=slurm_master", *options, **variables)


def pid(site):
    return site.shell("systemctl show --value --property=MainPID slurm-scaler").strip()


def starts(site):
    return site.shell("cat /data/scaler.log").count("INFO started for group")


def footprint(site):
    return pid(site), site.shell(f"sha256sum {FILES}; ls /opt/slurm-scaler/releases")


def test_the_daemon_is_private_sandboxed_and_alone(site):
    assert site.shell("stat --format='%a %U' /data/scalerConfig.yaml") == "600 root\n"
    wait_for("the service's first round", lambda: site.scaler("status").get("pid") == int(pid(site)))
    sandbox = f"nsenter --mount --target {pid(site)}"
    assert "Read-only file system" in site.shell(f"{sandbox} touch /etc/x 2>&1 || true")
    assert "another scaler is running" in site.shell("timeout 60 scaler run 2>&1 || true")
    assert "No module named" in site.shell("python3 -c 'import slurm_scaler' 2>&1 || true")


def test_keys_are_rotated_with_one_restart_and_never_shown(site):
    site.shell("chmod 1777 /data")
    (old_ak, old_sk), (ak, sk) = account.SECRET_KEYS.items()
    before = starts(site)
    rotated = config(user={"ak": ak, "sk": sk})
    runs = [
        converge("--diff", "-vvv", "--check", scaler_config=rotated),
        converge("--diff", "-vvv", scaler_config=rotated),
        converge("--diff", "-vvv", scaler_config=config(user={"ak": old_ak[::-1], "sk": old_sk}), succeeds=False),
    ]
    assert (runs[0].changed, runs[1].changed, starts(site)) == (True, True, before + 1)
    assert runs[2].says("Check user.ak, user.sk")
    assert sk in site.shell("cat /data/scalerConfig.yaml")
    seen = "".join(run.output for run in runs) + site.shell("journalctl; cat /data/scaler.log; ps -ef")
    assert [key for key in (old_ak, old_ak[::-1], old_sk, ak, sk) if key in seen] == []
    assert site.shell("stat --format=%a /data") == "1777\n"


def test_a_hand_edit_and_a_stopped_service_are_mended(site):
    site.shell("scaler pause --scale-in")
    site.shell("sed -i 's/cpu: 4/cpu: 5/' /data/scalerConfig.yaml; systemctl disable --now slurm-scaler")
    assert play("playbooks/verify.yml", "--limit=slurm_master", succeeds=False).says("daemon: it is not running")
    assert converge("--diff").says("-slurm.cpu: 5 +slurm.cpu: 4")
    assert site.shell("systemctl is-enabled slurm-scaler") == "enabled\n"
    assert site.scaler("status")["picture"]["brakes"]["paused"]
    site.shell("scaler resume")
    assert not play("playbooks/verify.yml", "--limit=slurm_master").changed


def test_obstacles_are_refused_before_any_write(site):
    before = footprint(site)
    site.cloud(policies={"cpu-alarm": True}, limits=[0, 20])
    site.shell(
        "(exec -a java python3 -c 'import time; time.sleep(600)' -jar scaler.jar) &>/dev/null & echo $! >jar.pid"
    )
    try:
        run = converge(scaler_config=config(slurm={"variable-partition": "dyn1"}), succeeds=False)
    finally:
        site.shell("kill $(cat jar.pid)")
        site.cloud(policies={}, limits=[0, 4])
    assert run.says("the Java scaler runs as process")
    assert run.says("disable cpu-alarm in the console")
    assert run.says("MaxNodeCount=41 NodeSet=elastic Feature=burst PartitionName=dyn1 Nodes=elastic")
    assert footprint(site) == before


@pytest.mark.parametrize(
    ("spoil", "mend", "complaint"),
    [
        ("nr_inodes=3", "nr_inodes=99", "No space left on device"),
        ("ro", "rw", "Read-only file system"),
    ],
    ids=["full", "read-only"],
)
def test_the_service_starts_on_disks_that_cannot_be_written_and_recovers(site, spoil, mend, complaint):
    converge(scaler_config=config(daemon={"state-dir": "/mnt/disk/state", "log-dir": "/mnt/disk/log"}))
    site.shell("systemctl stop slurm-scaler; mount -t tmpfs disk /mnt/disk; mkdir /mnt/disk/{state,log}")
    try:
        site.shell(f"mount -o remount,{spoil} /mnt/disk; systemctl start slurm-scaler")
        journal = f"journalctl --output=cat _PID={pid(site)}"
        wait_for("a round", lambda: site.scaler("status").get("pid") == int(pid(site)))
        wait_for("the complaint", lambda: any(complaint in error for error in site.scaler("status")["errors"]))
        assert "another scaler is running" in site.shell("timeout 60 scaler run 2>&1 || true")
        site.shell(f"mount -o remount,{mend} /mnt/disk")
        wait_for(
            "the files", lambda: site.shell("find /mnt/disk -name state.json -o -name scaler.log").count("\n") == 2
        )
        wait_for("the recovery", lambda: site.scaler("verify")["ok"])
        assert "Traceback" not in site.shell(journal)
    finally:
        site.shell("systemctl stop slurm-scaler; umount /mnt/disk")
        converge()


def test_a_version_that_does_not_come_up_leaves_the_old_one_running(site, tmp_path):
    clone = tmp_path / "any name"
    shutil.copytree(ROOT, clone, symlinks=True, ignore=shutil.ignore_patterns(".*"))
    # It leaves a state that the old one refuses.
    (clone / "roles/scaler/files/daemon/src/slurm_scaler/watchdog.py").write_text(
        "import pathlib, sys\n"
        "if 'run' in sys.argv:\n"
        f"    pathlib.Path('{STATE_DIR}/state.json').write_text('{{\"version\": 99}}')\n"
        "    1 / 0\n"
    )
    broken = {"inventory": ROOT / "inventories/lab", "cwd": clone, "env": {"XDG_CACHE_HOME": str(tmp_path)}}
    files = site.shell(f"sha256sum {FILES}")

    run = converge(succeeds=False, **broken)
    assert run.says("The previous version and config were started again")
    assert run.says("ZeroDivisionError")
    assert site.shell(f"sha256sum {FILES}") == files
    wait_for("the old version", lambda: site.scaler("verify")["ok"])

    running = pid(site)
    assert converge(succeeds=False, **broken).says("failed to start before, and were not tried again")
    assert not converge().changed
    assert pid(site) == running


def test_absent_takes_away_what_is_ours_and_spares_jobs_and_logs(site, tmp_path):
    # With removals this rare, a node that has been drained stays so.
    file = tmp_path / "scalerConfig.yaml"
    file.write_text("# 弹性节点 {{ not a template }}\n" + yaml.safe_dump(config(task={"delete-instance-period": 3600})))
    converge(scaler_config={}, scaler_config_file=str(file))
    assert site.shell("cat /data/scalerConfig.yaml") == file.read_text()
    kept, first, second = (site.submit("--no-requeue", "sleep 1800") for _job in range(3))
    wait_for("three jobs", lambda: all(site.jobs()[job][0] == "RUNNING" for job in (kept, first, second)))
    site.shell(f"scancel {first}")
    wait_for("one removal", lambda: len(site.elastic_nodes()) == 2)
    site.shell(f"scancel {second}")
    wait_for("a drain", lambda: any("DRAIN" in state for state in site.elastic_nodes().values()))

    assert converge("--check", scaler_state="absent").changed
    assert site.scaler("status")["running"]
    converge(scaler_state="absent")
    assert site.jobs()[kept][0] == "RUNNING"
    assert [name for name, state in site.nodes().items() if "DRAIN" in state or "FUTURE" in state] == []
    assert "scaler-instance" not in site.shell("scontrol show nodes")
    assert [instance["protected"] for instance in site.cloud()["instances"]] == [False, False]
    left = site.shell(f"ls -d /data/* {FILES} /opt/slurm-scaler {STATE_DIR} 2>/dev/null || true").split()
    assert "/data/scaler.log" in left
    assert all(name.endswith(".log") for name in left)
    assert not converge(scaler_state="absent").changed


def test_observing_beside_the_jar_taking_over_and_handing_back_lose_no_job(site):
    """The group has two members, one of them busy, from the test before."""
    [job] = [job for job, (state, _nodes) in site.jobs().items() if state == "RUNNING"]
    site.shell("echo 'theirs: yes' > /data/scalerConfig.yaml; cp $(realpath /usr/bin/python3) /opt/java")
    site.shell(
        "systemd-run --working-directory=/data /opt/java -c 'import time; time.sleep(999)' -jar scaler-0.0.1.jar"
    )
    jar_runs = "pgrep --count --exact java || true"
    before = (site.nodes(), site.cloud()["writes"], site.shell("sha256sum /data/scaler.log /data/scalerConfig.yaml"))

    converge(scaler_observe=True)
    wait_for("its proposal", lambda: "would drain node-" in site.shell("cat /data/observe/scaler.log"))
    assert (
        site.nodes(),
        site.cloud()["writes"],
        site.shell("sha256sum /data/scaler.log /data/scalerConfig.yaml"),
    ) == before
    assert site.shell(jar_runs) == "1\n"

    converge(scaler_take_over=True)
    assert (site.shell(jar_runs), site.shell("cat /data/scalerConfig.yaml.before-ansible")) == ("0\n", "theirs: yes\n")
    site.wait_for_only([site.jobs()[job][1]])
    assert [instance["protected"] for instance in site.cloud()["instances"]] == [True]

    run = converge(scaler_state="absent")
    assert run.says("run: cd /data && nohup /opt/java -c")
    assert (site.jobs()[job][0], site.shell("cat /data/scalerConfig.yaml")) == ("RUNNING", "theirs: yes\n")
    assert [instance["protected"] for instance in site.cloud()["instances"]] == [False]
    assert site.containers.hostnames() == {"master", site.jobs()[job][1]}
