"""What goes wrong in the middle of a switch, which a real engine cannot be made to do on cue."""

import signal
import subprocess

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._outcome import RefusalError
from ansible_collections.mlfleet.ops.plugins.module_utils._tfs import rollout
from ansible_collections.mlfleet.ops.plugins.module_utils._tfs.engine import LABEL, Engine

from tests.tfs import declared_site


class FakeEngine(Engine):
    """Has a server named rank. Any other container exits as soon as it starts."""

    def __init__(self):
        self.name = "docker"
        self.states = {"rank": "running"}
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
        elif verb in ("start", "stop"):
            self.states[name] = "running" if (verb, name) == ("start", "rank") else "exited"
        return subprocess.CompletedProcess([], 0, *(self.printed if verb == "logs" else ("", "")))

    def create(self, name, label, env, *arguments):
        self.states[name], self.created[name] = "created", arguments

    def shell(self, image, script, *arguments, options=()):
        return "0"

    def _inspect(self, kind, name):
        if kind == "image":
            return {"Id": "id", "Config": {}}
        if name not in self.states:
            return None
        state = {"Status": self.states[name], "ExitCode": 1}
        return {"Name": name, "State": state, "RestartCount": 0, "Config": {"Labels": {LABEL: "earlier"}}}


@pytest.fixture
def engine(monkeypatch):
    fake = FakeEngine()
    monkeypatch.setattr(rollout, "Engine", lambda *_address: fake)
    return fake


@pytest.fixture
def fail(engine, tmp_path):
    """Returns the refusal."""

    def run(stage="switch", options=(), **variables):
        servers = [{"name": "rank", "image": "serving", "options": list(options)}]
        site = declared_site(servers=servers, dir=str(tmp_path / "lib"), log_dir=str(tmp_path / "log"), **variables)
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


def test_the_end_of_a_logged_prediction_is_not_shown(engine, fail):
    # Docker stores a long line in pieces of 16 KiB, and --tail counts pieces.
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
