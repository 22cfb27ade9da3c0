"""Follows the chain from each container to its log, and changes nothing."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .._common.errors import RefusalError
from .._common.files import read_file
from .._common.outcome import Outcome
from . import image, logs, models
from .engine import Container, Engine
from .launch import Launcher, memo_of
from .sampling import OTHERS, Sampling, spell
from .site import LOG_MOUNT, Logging, Server, Site

_RELOAD_SECONDS = 3
_LOG_PROBLEM = "log: "  # how the logger begins a problem with writing a line
_CAN_APPEND = 'log="$1/predictions-$(date +%F).jsonl"; [ ! -e "$log" ] || { [ -f "$log" ] && [ -w "$log" ]; }'


class _Chain:
    def __init__(self, site: Site, given: Sequence[image.LayerFile]) -> None:
        self.site = site
        self.given = given
        self.engine = Engine(site.engine, site.engine_socket)
        self.served: list[str] = []
        self.unmatched: list[set[str]] = []

    def follow(self, server: Server) -> Iterator[tuple[str, str]]:
        """Yields each link that holds, with its detail, and refuses at the first that does not."""
        container = self.engine.container(server.name)
        if not container or not container.fingerprint or not container.running:
            raise _BrokenError("container", "no container of this role's is running under that name; run site.yml")
        yield "container", f"runs {container.inspected['Config']['Image']}"

        wanted = models.wanted(self.engine, server)
        port = container.loopback_port(server.rest_port)
        if missing := models.unavailable(port, wanted) if port else wanted:
            raise _BrokenError("models", f"not loaded: {', '.join(missing)}")
        self.served += wanted
        yield "models", f"loaded: {', '.join(wanted)}"

        if zone := self.site.zone:
            try:
                image.check_offsets(self.engine("exec", server.name, "sh", "-c", image.OFFSETS_SCRIPT), zone)
            except RefusalError as refusal:
                raise _BrokenError("time zone", str(refusal)) from None
            yield "time zone", f"{zone.name} is {image.offset_now(zone)}, and UTC is +0000"

        if not self._is_as_declared(server, container):
            raise _BrokenError(
                "image", f"it was not made from {server.image} with the declared files and settings; run site.yml"
            )
        yield "image", f"made from {server.image}, as declared"

        if self.site.logging:
            yield from self._follow_logger(server, self.site.logging)

    def _is_as_declared(self, server: Server, container: Container) -> bool:
        files = self.given
        if self.site.build:
            # Only the build host knows which binary the declared build gives, so any will do.
            files = [image.LayerFile(**file) for file in memo_of(container).get("files", [])]
            if not files:
                return False
        return container.fingerprint == Launcher.declared(self.engine, self.site, server, files).fingerprint

    def _follow_logger(self, server: Server, logging: Logging) -> Iterator[tuple[str, str]]:
        folder = self.site.log_folder(server)
        declared = {OTHERS: logging.sampling.others, **logging.sampling.rules}
        status = logs.status(folder)
        if not status or status["one_in"] != declared:
            time.sleep(_RELOAD_SECONDS)
            status = logs.status(folder)
        if not status:
            raise _BrokenError("logger", f"none writes to {folder}; is its disk full, or the folder not writable?")
        if problems := status["problems"]:
            link = "log" if all(problem.startswith(_LOG_PROBLEM) for problem in problems) else "logger"
            raise _BrokenError(link, "; ".join(problem.removeprefix(_LOG_PROBLEM) for problem in problems))
        if status["one_in"] != declared:
            raise _BrokenError("rates", f"the server has {_rates(status['one_in'])}; run site.yml")
        self.unmatched.append(set(status["unmatched"]))
        yield "rates", _rates(declared)
        yield "settings", self._check_settings(logging)
        yield "log", self._check_log(server, logging)

    def _check_settings(self, logging: Logging) -> str:
        """The logger reads this file every second, and has reported no problem with it."""
        file = read_file(self.site.config_folder / "logger.properties")
        declared = logs.config_files(logging)["logger.properties"].decode()
        written = file.text.splitlines() if file else []
        if stale := {line.partition("=")[0] for line in set(written) ^ set(declared.splitlines()) if "=" in line}:
            raise _BrokenError("settings", f"not as declared: {', '.join(sorted(stale))}; run site.yml")
        return f"match_on is {logging.match_on}, and omit_inputs {logging.options['omit_inputs'] or 'empty'}"

    def _check_log(self, server: Server, logging: Logging) -> str:
        if logging.options["destination"] == "stdout":
            return "goes to standard output"
        folder = self.site.log_folder(server)
        if folder.stat().st_mode & 0o007:
            raise _BrokenError("log", f"{folder} holds users' data, and is open to everyone; run chmod o= on it")
        # The logger would only find out at the next sampled call, which may be hours away.
        if self.engine.attempt("exec", server.name, "sh", "-c", _CAN_APPEND, "sh", LOG_MOUNT).returncode:
            raise _BrokenError("log", f"the server cannot append to today's file in {folder}; check its owner and mode")
        files = logs.log_files(folder)
        return f"the newest is {files[-1]}" if files else f"no call has been sampled into {folder} yet"


class _BrokenError(Exception):
    def __init__(self, link: str, detail: str) -> None:
        self.link, self.detail = link, detail


def _rates(one_in: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {spell(rate)}" for name, rate in one_in.items())


def rules_without_a_model(sampling: Sampling, served: list[str]) -> list[str]:
    """A rule also matches nothing if, for each model that it fits, a longer rule wins."""
    winners = {max((rule for rule in sampling.rules if rule in model), key=len, default=None) for model in served}
    return [rule for rule in sampling.rules if rule not in winners]


def verify(site: Site, given: Sequence[image.LayerFile] = ()) -> Outcome:
    chain, outcome = _Chain(site, given), Outcome(details={"matched_rules": [], "idle_rules": []})
    findings: list[dict[str, Any]] = []
    for server in site.present:
        try:
            for link, detail in chain.follow(server):
                findings.append({"link": f"{server.name}: {link}", "ok": True, "detail": detail})
        except _BrokenError as broken:
            findings.append({"link": f"{server.name}: {broken.link}", "ok": False, "detail": broken.detail})
    if site.logging and site.present and all(finding["ok"] for finding in findings):
        if site.logging.match_on != "model":
            # Only callers know these names, and they may just not have called yet.
            for rule in sorted(set.intersection(*chain.unmatched)):
                outcome.warnings.append(f"No call's {site.logging.match_on} has matched the rule {rule} so far")
        else:
            # Another host of the group may serve the model, which only the play can tell.
            idle = rules_without_a_model(site.logging.sampling, chain.served)
            matched = [rule for rule in site.logging.sampling.rules if rule not in idle]
            outcome.details.update(matched_rules=matched, idle_rules=idle)
            for rule in idle:
                outcome.warnings.append(f"The rule {rule} matches none of this host's {', '.join(chain.served)}")
    if faults := [f"{finding['link']}: {finding['detail']}" for finding in findings if not finding["ok"]]:
        raise RefusalError("\n".join(faults), findings=findings)
    outcome.details["findings"] = findings
    return outcome
