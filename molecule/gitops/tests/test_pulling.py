"""One story, in order. Until the last tests, nothing but the timer changes the master."""

import shutil
import time

from prometheus_client.parser import text_string_to_metric_families

from lab.gitops.repository import VAULT_PASSWORD_FILE, new_key
from lab.gitops.site import INVENTORY, OF_THE_COLLECTION
from lab.huawei import account
from lab.workspace import run, tool, wait_for
from tests.playbooks import ROOT, play

CONFIG = "/data/scalerConfig.yaml"


def push_playbook(site, playbook, *options, **variables):
    vault = f"--vault-password-file={VAULT_PASSWORD_FILE}"
    return play(playbook, vault, *options, inventory=site.copy.path / INVENTORY, **variables)


def verify(site, **options):
    return push_playbook(site, "playbooks/verify.yml", "--tags=gitops", **options)


def metric(site, name, **labels):
    text = site.shell("runuser -u nobody cat /var/lib/mlfleet-gitops/metrics/mlfleet_gitops.prom")
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    [value] = [sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()]
    return value


def scaler(site):
    """Its config, and the process that runs with it."""
    return site.shell(f"cat {CONFIG}; systemctl show --property=MainPID,ActiveState slurm-scaler")


def journal(site):
    return site.shell("journalctl --unit=mlfleet-gitops --output=cat")


def test_a_commit_changes_the_scalers_config_with_nobody_logging_in(site):
    site.next_run(lambda run: True)
    assert "scale-in-time: 100" in scaler(site)
    logins = site.shell("journalctl --unit=ssh | grep -c Accepted")
    commit = site.push("Keep idle nodes for longer", idle_seconds=200)
    pulled = site.run_of(commit)
    assert (pulled["result"], pulled["subject"]) == ("changed", "Keep idle nodes for longer")
    [task] = pulled["changed_tasks"]
    assert task["detail"] == f"write {CONFIG}, restart slurm-scaler.service"
    assert "scale-in-time: 200" in scaler(site)
    assert "ActiveState=active" in scaler(site)
    assert metric(site, "gitops_last_run_info", commit=commit) == 1
    assert site.shell("journalctl --unit=ssh | grep -c Accepted") == logins


def test_a_hand_edit_stands_during_a_pause_and_is_then_reverted(site):
    site.shell("mlfleet-gitops pause trying a fix")
    site.shell(f"sed -i 's/scale-in-time: 200/scale-in-time: 7/' {CONFIG}")
    wait_for("the timer to fire twice", lambda: journal(site).count("by root: trying a fix") >= 2)
    assert "scale-in-time: 7" in scaler(site)
    assert metric(site, "gitops_paused") == 1
    assert verify(site, succeeds=False).says("by root: trying a fix")
    resumed = time.time()
    site.shell("mlfleet-gitops resume")
    assert site.next_run(lambda run: run["started"] > resumed)["result"] == "changed"
    assert "scale-in-time: 200" in scaler(site)


def test_bad_commits_change_nothing_and_the_next_good_one_recovers(site):
    before, good = scaler(site), site.variables
    assert "not signed" in site.run_of(site.push("Unsigned", signed=False, idle_seconds=1))["reason"]

    assert site.run_of(site.push("A bad value", idle_seconds="soon"))["result"] == "failed"
    assert "slurm.scale-in-time" in site.shell("mlfleet-gitops status || true")
    assert metric(site, "gitops_last_run_result", result="failed") == 1
    assert "Failed with result 'exit-code'" in journal(site)
    assert verify(site, succeeds=False).says("last run: failed at commit")

    # With the key of another server pinned, no later commit could be fetched.
    address = good["gitops_known_hosts"][0].split()[0]
    wrong = [f"{address} {new_key(site.copy.path.with_name('other_host_key'))}"]
    failure = site.run_of(site.push("Lock out", idle_seconds=200, gitops_known_hosts=wrong))["failed_tasks"][0]
    assert "key is not in gitops_known_hosts" in failure["detail"]
    assert scaler(site) == before

    site.copy.git("reset", "--hard", "HEAD~3")
    assert site.run_of(site.push("Mend it by a force-push", idle_seconds=300))["result"] == "changed"
    assert "scale-in-time: 300" in scaler(site)
    assert metric(site, "gitops_last_run_result", result="failed") == 0
    assert not verify(site).changed


def test_runs_do_not_overlap_and_what_one_starts_outlives_it(site):
    script = """
        setsid --fork sleep infinity </dev/null &>/dev/null  # detached as a container's monitor is
        echo $$ >>/run/entered
        while [ ! -e /run/go-on ]; do sleep 0.2; done
    """
    task = {"shell": {"cmd": script, "executable": "/bin/bash"}}
    playbook = (site.copy.path / "site.yml").read_text()
    site.copy.write("site.yml", [{"hosts": "all", "gather_facts": False, "tasks": [task]}])
    commit = site.push("Take long")
    wait_for("the run to be in its task", lambda: site.shell("cat /run/entered || true"), 600)
    site.copy.write("site.yml", playbook)
    site.push("Go back")

    site.shell("systemctl start --no-block mlfleet-gitops")
    assert "Another run is under way" in site.shell("mlfleet-gitops run || test $? = 75")
    assert site.shell("pgrep --count --full 'bin/[a]nsible-pull'") == "1\n"
    site.shell("touch /run/go-on")
    ended = site.run_of(commit)
    wait_for("the next run", lambda: (running := site.status()["running"]) and running["started"] > ended["finished"])
    assert site.shell("wc -l </run/entered") == "1\n"
    assert "mlfleet-gitops.service" in site.shell("cat /proc/$(pgrep --full '^sleep infinity')/cgroup")


def test_a_pull_renews_itself_from_a_repository_that_only_depends_on_the_collection(site):
    copy = site.copy
    run(tool("ansible-galaxy"), "collection", "build", ROOT, "--output-path", copy.path / "vendor")
    copy.git("rm", "-r", "--quiet", *OF_THE_COLLECTION)
    [tarball] = (copy.path / "vendor").iterdir()
    copy.write("requirements.yml", {"collections": [{"name": f"vendor/{tarball.name}", "type": "file"}]})
    shutil.copy(ROOT / "roles/gitops/files/requirements.txt", copy.path / "pins.txt")
    copy.write("pins.txt", "# Ours\n" + (copy.path / "pins.txt").read_text())
    launcher = site.shell("cat /usr/local/bin/mlfleet-gitops")

    changes = {"gitops_requirements_file": "{{ inventory_dir }}/../../pins.txt", "gitops_interval_seconds": 3}
    renewed = site.run_of(site.push("Depend on the collection", **changes))
    assert renewed["result"] == "changed"
    assert site.shell("cat /usr/local/bin/mlfleet-gitops") != launcher
    assert "OnUnitInactiveUSec=3s" in site.shell("systemctl show --property=TimersMonotonic mlfleet-gitops.timer")
    assert site.next_run(lambda run: run["started"] > renewed["started"])["result"] == "unchanged"


def test_report_mode_only_reports_and_no_secret_is_shown(site):
    site.run_of(site.push("Only report", gitops_mode="report"))
    site.shell(f"sed -i 's/scale-in-time: 300/scale-in-time: 7/' {CONFIG}")
    drift = site.next_run(lambda run: run["result"] == "drifted")
    assert metric(site, "gitops_last_run_changed_task_info", task=drift["changed_tasks"][0]["task"]) == 1
    assert "scale-in-time: 7" in scaler(site)

    site.shell("mlfleet-gitops pause --now; cd /etc/mlfleet-gitops; echo old-marker | tee deploy_key >vault_password")
    site.push("Apply again", gitops_mode="apply", gitops_environment={"TOKEN": "{{ vault_sk | reverse }}"})
    pushed = push_playbook(site, "playbooks/gitops.yml", "--diff", "-vvv")
    assert pushed.says("write /etc/mlfleet-gitops/deploy_key")
    assert pushed.says('+ "mode": "apply"')
    [sk, *_others] = account.SECRET_KEYS.values()
    secrets = [
        sk,
        sk[::-1],
        "old-marker",
        VAULT_PASSWORD_FILE.read_text().strip(),
        site.deploy_key.read_text().split()[6],
    ]
    readable = "runuser -u nobody -- sh -c 'grep -rsh . /etc/mlfleet-gitops /var/lib/mlfleet-gitops' || true"
    seen = pushed.output + site.shell("journalctl") + site.shell(readable)
    assert [secret for secret in secrets if secret in seen] == []
    site.shell("mlfleet-gitops resume")


def test_a_commit_takes_the_role_away_and_leaves_the_scaler(site):
    site.push("Stop pulling", gitops_state="absent")
    leftovers = "find /etc /opt /usr/local /var/lib -name '*mlfleet-gitops*' -not -name 'stamp-*'"
    wait_for("the role's files to go", lambda: not site.shell(f"{leftovers} 2>/dev/null || true"), 600)
    wait_for("its units to go", lambda: "gitops" not in site.shell("systemctl list-units --state=active,activating"))
    assert "scale-in-time: 300" in scaler(site)
    assert "ActiveState=active" in scaler(site)
    assert site.shell("pgrep --count --full '^sleep infinity'") == "1\n"
    assert not push_playbook(site, "playbooks/gitops.yml").changed
