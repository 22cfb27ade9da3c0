"""What goes wrong in the middle of a switch, which a real engine cannot be made to do on cue."""

import signal
import subprocess
from types import SimpleNamespace

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError
from ansible_collections.mlfleet.ops.plugins.module_utils._tfs import launch, logs, models, preflight, rollout, verify
from ansible_collections.mlfleet.ops.plugins.module_utils._tfs.engine import LABEL, Engine

from tests.tfs import declared_site


class FakeEngine(Engine):
    """Has a server named rank. Unless `healthy`, any other container exits as soon as it starts."""

    def __init__(self):
        self.name = "docker"
        self._image_labels = {}
        self.states = {"rank": "running"}
        self.labels = {"rank": {LABEL: "earlier"}}
        self.image_config = {}
        self.healthy = False
        self.created = {}
        self.faults = {}
        self.printed = ("", "")
        self.on_hang_up = set()

    def __call__(self, *arguments):
        done = self.attempt(*arguments)
        if done.returncode:
            raise RefusalError(done.stderr)
        return done.stdout

    def attempt(self, verb, *arguments):
        self.on_hang_up.add(signal.getsignal(signal.SIGHUP))
        name = arguments[-1]
        if isinstance(fault := self.faults.get(verb), Exception):
            raise fault
        if fault:
            return subprocess.CompletedProcess([], 1, "", fault)
        if verb == "rm":
            del self.states[name]
        elif verb == "rename":
            self.states[name], self.labels[name] = self.states.pop(arguments[0]), self.labels.pop(arguments[0])
        elif verb in ("start", "stop"):
            self.states[name] = "running" if verb == "start" and (self.healthy or name == "rank") else "exited"
        elif verb == "create":
            name = arguments[0].removeprefix("--name=")
            given = [word.removeprefix("--label=") for word in arguments if word.startswith("--label=")]
            self.states[name], self.created[name] = "created", arguments
            self.labels[name] = dict(label.split("=", 1) for label in given)
        return subprocess.CompletedProcess([], 0, *(self.printed if verb == "logs" else ("", "")))

    def shell(self, image, script, *arguments, options=()):
        return "0"

    def _inspect(self, kind, name):
        if kind == "image":
            return {"Id": "id", "Config": self.image_config}
        if name not in self.states:
            return None
        state = {"Status": self.states[name], "ExitCode": 1}
        return {
            "Name": name,
            "Image": "id",
            "State": state,
            "RestartCount": 0,
            "Config": {"Image": "serving", "Labels": self.labels[name]},
            "HostConfig": {"RestartPolicy": {"Name": "no"}},
            "NetworkSettings": {"Ports": {"8501/tcp": [{"HostIp": "127.0.0.1", "HostPort": "1"}]}},
        }


@pytest.fixture
def engine(monkeypatch):
    fake = FakeEngine()
    monkeypatch.setattr(rollout, "Engine", lambda *_address: fake)
    monkeypatch.setattr(models, "unavailable", lambda _port, _models: [])
    return fake


@pytest.fixture
def declare(tmp_path):
    def site(server=(), **variables):
        servers = [{"name": "rank", "image": "serving", **dict(server)}]
        return declared_site(servers=servers, dir=str(tmp_path / "lib"), log_dir=str(tmp_path / "log"), **variables)

    return site


@pytest.fixture
def fail(engine, declare):
    """Returns the refusal."""

    def run(stage="switch", options=(), **variables):
        site = declare({"options": list(options)}, **variables)
        with pytest.raises(RefusalError) as refusal:
            getattr(rollout.Rollout(site, [], check_mode=False), stage)()
        return str(refusal.value)

    return run


@pytest.mark.parametrize("faults", [{}, {"rm": "device or resource busy"}, {"logs": KeyError("unforeseen")}])
def test_the_previous_server_comes_back_whatever_else_fails(engine, fail, faults):
    engine.faults = faults
    refusal = fail()
    assert engine.container("rank").running
    assert "the previous one is back" in refusal
    assert ("device or resource busy" in refusal) == ("rm" in faults)


def test_a_dropped_connection_does_not_end_a_switch(engine, fail):
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    try:
        fail()
        assert (engine.on_hang_up, signal.getsignal(signal.SIGHUP)) == ({signal.SIG_IGN}, signal.SIG_DFL)
    finally:
        signal.signal(signal.SIGHUP, before)


def test_only_the_last_lines_of_a_failed_server_are_shown(engine, fail):
    engine.printed = ("", "".join(f"line {number}.\n" for number in range(50)))
    refusal = fail()
    assert ("line 29." in refusal, "line 30." in refusal, "line 49." in refusal) == (False, True, True)


def test_the_end_of_a_logged_prediction_is_not_shown(engine, fail):
    # An engine that rotates its log may begin in the middle of a line.
    engine.printed = ('"a user\'s address"]}},"truncated":false}\n', "Segmentation fault\n")
    refusal = fail(sampling={"default": 1}, log={"destination": "stdout"})
    assert "Segmentation fault" in refusal
    assert "address" not in refusal


def test_a_trial_has_nothing_by_which_callers_find_the_server(engine, fail):
    found_by = {"--network-alias=rank", "--ip=10.0.0.5", "--hostname=rank", "--label=traefik.enable=true"}
    needed = {"--network=backend", "--gpus=all", "--ipc=host"}
    fail("prepare", found_by | needed)
    assert set(engine.created["rank.trial"]) & (found_by | needed) == needed
    fail("switch", found_by | needed, retry_failed=True)
    assert set(engine.created["rank.next"]) >= found_by | needed


def test_a_container_from_a_commit_of_ours_is_kept(engine, declare, fail):
    engine.image_config = {"Labels": engine.labels["rank"]}
    assert "made by hand" in fail("prepare")
    assert rollout.Rollout(declare(state="absent"), [], check_mode=False).switch().changes == []
    engine.healthy = True
    rollout.Rollout(declare({"take_over": True}), [], check_mode=False).switch()
    assert [state for name, state in engine.states.items() if name.startswith("rank.handmade-")] == ["exited"]


def test_what_we_make_from_a_commit_of_ours_is_ours(engine):
    engine.create("first", "build", {}, "devel")
    engine.image_config = {"Labels": engine.labels["first"]}
    engine.create("second", "build", {}, "committed")
    assert engine.container("second").ours


def test_the_log_folder_changes_hands_only_while_no_server_runs(engine, fail, monkeypatch):
    given = []

    def chown(_path, uid, _gid, **_how):
        given.append((uid, engine.states["rank"]))

    monkeypatch.setattr(launch, "os", SimpleNamespace(geteuid=lambda: 0, chown=chown))
    monkeypatch.setattr(engine, "shell", lambda *_script, **_options: "2000")
    engine.labels["rank"][f"{LABEL}.memo"] = '{"uid": 1000}'
    fail(sampling={"default": 1})
    assert given == [(2000, "exited"), (1000, "exited")]


@pytest.mark.parametrize("successor", ["created", "running"])
@pytest.mark.parametrize("labels", [{LABEL: "earlier"}, {}], ids=["ours", "hand-made"])
def test_a_server_that_a_killed_run_stopped_comes_back_first(engine, declare, successor, labels):
    engine.states = {"rank": "exited", "rank.next": successor}
    engine.labels = {"rank": labels, "rank.next": {LABEL: "later"}}
    site = declare({"take_over": True})
    assert rollout.Rollout(site, [], check_mode=True).recover().changes == ["bring rank back"]
    assert engine.states == {"rank": "exited", "rank.next": successor}
    with pytest.raises(RefusalError, match="failed its trial"):
        rollout.Rollout(site, [], check_mode=False).prepare()
    assert engine.states == {"rank": "running"}


def test_the_first_check_of_a_host_brings_it_back_before_it_refuses_anything(engine, declare):
    engine.states = {"rank": "exited", "rank.next": "created"}
    engine.labels = {"rank": {LABEL: "earlier"}, "rank.next": {LABEL: "later"}}
    outcome = preflight.check(declare({"volumes": ["/nowhere:/models"]}), [], check_mode=False)
    assert (outcome.details, engine.states) == ({"recovered": True}, {"rank": "running"})


def test_a_successor_that_a_killed_run_left_alone_is_what_a_failed_switch_falls_back_on(engine, declare, fail):
    engine.states, engine.labels = {"rank.next": "running"}, {"rank.next": {LABEL: "earlier"}}
    assert rollout.Rollout(declare(), [], check_mode=False).recover().changes == ["finish the switch of rank"]
    assert "the previous one is back" in fail()
    assert engine.states == {"rank": "running"}


def test_the_checks_are_made_after_a_recovery_that_did_not_help(engine, declare, monkeypatch):
    engine.states, engine.labels = {"rank.next": "running"}, {"rank.next": {LABEL: "earlier"}}
    monkeypatch.setattr(launch.Launcher, "comes_back", lambda _self, _container: False)
    monkeypatch.setattr(preflight, "Engine", lambda *_where: engine)
    monkeypatch.setattr(engine, "ensure_image", lambda *_what: None, raising=False)
    assert preflight.check(declare(), [], check_mode=False).details == {"recovered": True}
    details = preflight.check(declare(), [], check_mode=False, recover=False).details
    assert details == {"recovered": False, "versions": {}, "stored": [], "settled_with": None}


def test_a_lone_successor_that_does_not_serve_is_not_taken_for_the_server(engine, declare, monkeypatch):
    engine.states, engine.labels = {"rank.next": "running"}, {"rank.next": {LABEL: "earlier"}}
    monkeypatch.setattr(launch.Launcher, "comes_back", lambda _self, _container: False)
    rollout.Rollout(declare(), [], check_mode=False).recover()
    assert engine.states == {"rank.next": "running"}


@pytest.mark.parametrize("stage", ["prepare", "switch"])
def test_a_remembered_failure_holds_up_neither_settings_nor_a_restart(engine, fail, tmp_path, stage):
    fail(stage, sampling={"default": 1})
    engine.states["rank"], engine.created = "exited", {}
    assert "failed before" in fail(stage, sampling={"default": "1/50"}, log={"omit_inputs": ["city"]})
    assert (engine.states, engine.created) == ({"rank": "running"}, {})
    assert "others=49" in (tmp_path / "lib/config/TfsModel.properties").read_text()
    assert "omit_inputs=city" in (tmp_path / "lib/config/logger.properties").read_text()


RATES = {"default": 1, "models": {"elsewhere": 1}}


@pytest.fixture
def status(engine, declare, monkeypatch):
    """Rolls out a server with RATES, and gives its logger's status."""
    reported = {"one_in": {"others": 1, "elsewhere": 1}, "unmatched": [], "problems": []}
    monkeypatch.setattr(logs, "status", lambda _folder: reported)
    monkeypatch.setattr(verify, "Engine", lambda *_address: engine)
    engine.healthy = True
    rollout.Rollout(declare(sampling=RATES), [], check_mode=False).switch()
    return reported


def test_a_rule_for_another_hosts_model_is_a_warning(status, declare):
    outcome = verify.verify(declare(sampling=RATES))
    assert outcome.details["idle_rules"] == ["elsewhere"]
    assert outcome.warnings == ["The rule elsewhere matches none of this host's default"]


@pytest.mark.parametrize(
    ("variables", "fault"),
    [
        ({"sampling": {**RATES, "match_on": "signature"}}, "settings: not as declared: match_on"),
        ({"log": {"omit_inputs": ["city"]}}, "settings: not as declared: omit_inputs"),
        ({"server": {"image": "newer"}}, "image: it was not made from newer"),
        ({"build": {"image": "devel", "command": "true"}}, "image: "),
    ],
)
def test_verify_fails_on_what_is_declared_and_not_in_force(status, declare, variables, fault):
    with pytest.raises(RefusalError, match=f"rank: {fault}"):
        verify.verify(declare(**{"sampling": RATES, **variables}))


def test_verify_fails_on_a_log_that_is_unwritable_or_open(engine, status, declare, tmp_path):
    site = declare(sampling=RATES)
    engine.faults = {"exec": "status 1"}
    with pytest.raises(RefusalError, match="rank: log: the server cannot append"):
        verify.verify(site)
    (tmp_path / "log/rank").chmod(0o755)
    with pytest.raises(RefusalError, match=r"rank: log: .* open to everyone"):
        verify.verify(site)
    status["problems"] = ["log: No space left on device"]
    with pytest.raises(RefusalError, match="rank: log: No space"):
        verify.verify(site)
