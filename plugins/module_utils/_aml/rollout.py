"""Reads and plans every endpoint, and only then carries the plans out."""

from __future__ import annotations

import dataclasses
from contextlib import suppress
from dataclasses import dataclass

from .._common.errors import RefusalError
from .._common.outcome import Outcome
from . import load_check, planner, reader
from .arm import FAILED, Arm, ArmError, OperationFailedError, short
from .assets import Assets
from .declared import Endpoint
from .documents import VARIABLES, Json, at, combine, differences, fingerprint, label, nest, patched, show, state_of
from .failures import Failures
from .load_check import LoadCheck
from .planner import Plan, Step

_LOG_LINES = 30
_SHORTEST_SECRET = 8
_SET_BY_AZURE = ("AML_APP_ROOT", "AZUREML_ENTRY_SCRIPT", "AZUREML_MODEL_DIR")
_LABELLED = (("properties", "model"), ("properties", "environmentId"))


def converge(arm: Arm, endpoints: list[Endpoint], failures: Failures, check_mode: bool) -> Outcome:
    assets = Assets(arm)
    snapshots = [reader.read(arm, assets, endpoint, wait=not check_mode) for endpoint in endpoints]
    plans = [planner.plan(snapshot) for snapshot in snapshots]
    outcome = Outcome(details={"capacity": {plan.endpoint: plan.capacity for plan in plans}, "gates": {}})
    outcome.warnings += [warning for plan in plans for warning in plan.warnings]
    outcome.warnings += [warning for snapshot in snapshots for warning in reader.busy(snapshot)]

    rollout = _Rollout(arm, assets, failures, outcome)
    problems = []
    for plan in plans:
        try:
            rollout.carry_out(plan, check_mode)
        except RefusalError as refusal:  # one broken endpoint does not hold the others back
            problems.append(str(refusal))
    if problems:
        message = "\n".join([*problems, *(f"Note: {warning}" for warning in outcome.warnings)])
        raise RefusalError(message, changed=bool(outcome.changes), changes=outcome.changes, **outcome.details)
    return outcome


def log_tail(arm: Arm, path: str, *versions: Json | None, lines: int = _LOG_LINES) -> str:
    """A script may print its environment, so the variables' values are masked."""
    log = arm.log(path, lines)
    names = {str(value): name for version in versions for name, value in (at(version, *VARIABLES) or {}).items()}
    for value in sorted(names, key=len, reverse=True):  # one value may hold another
        if len(value) >= _SHORTEST_SECRET and names[value] not in _SET_BY_AZURE:
            log = log.replace(value, f"${names[value]}")
    return log


@dataclass(frozen=True)
class _Rollout:
    arm: Arm
    assets: Assets
    failures: Failures
    outcome: Outcome

    def carry_out(self, plan: Plan, check_mode: bool) -> None:
        for step in plan.steps:
            path = self.arm.workspace.path(plan.endpoint, step.deployment)
            if step.action == "repair" and not self.failures.retry:
                reason = f"{short(path)} is {state_of(step.live)}: {self.arm.last_error(step.live or {})}"
                raise RefusalError(f"{self._with_context(reason, path, step)}\nChange it, or set retry_failed")
            if step.action in ("create", "update", "amend"):
                self._refuse_a_repeat(path, step)
            if check_mode:
                self._note(plan, path, step)
            elif step.gate:
                self._pass_gate(plan.endpoint, path, step, step.gate)
                self._note(plan, path, step)
            else:
                self._change(plan, path, step)

    def _refuse_a_repeat(self, path: str, step: Step) -> None:
        if not step.uploads:  # else its inputs are new
            self.failures.refuse_a_repeat(path, fingerprint(step.patch))

    def _note(self, plan: Plan, path: str, step: Step) -> None:
        self.outcome.changes.append(step.describe(plan.endpoint))
        if step.action == "delete":
            self.outcome.add_diff(short(path), "state: present\n", "state: absent\n")
        elif changed := step.changed:
            self.outcome.add_diff(short(path), show(step.live, changed), show(step.patch, changed, changed=True))

    def _change(self, plan: Plan, path: str, step: Step) -> None:
        patch = step.patch
        for upload in step.uploads:
            patch = combine(patch, nest(upload.keys, self.assets.upload(upload)))
        self._note(plan, path, step)
        try:
            if step.action == "delete":
                self.arm.write("DELETE", path, lambda: None)
                if self.arm.settled(path):
                    raise RefusalError(f"{short(path)} was deleted, and is still there")
                self.failures.forget(f"{path}#gate")
            else:
                self.arm.write(
                    "PATCH" if step.action == "amend" else "PUT", path, lambda: self._body(path, step, patch)
                )
                self._read_back(path, patch)
        except ArmError as error:
            if error.status < 500:
                self.outcome.changes.pop()  # refused outright, so nothing changed
            raise RefusalError(self._with_context(str(error), path, step, log=False)) from None
        except OperationFailedError as error:
            message = self._with_context(str(error), path, step)
            self.failures.remember(path, fingerprint(patch), message)
            raise RefusalError(message) from None
        self.failures.forget(path)

    def _body(self, path: str, step: Step, patch: Json) -> Json:
        """Built on a fresh read: while earlier steps ran, someone may have moved traffic or scaled."""
        live = self.arm.settled(path)
        if (live is None) != (step.action == "create"):
            raise RefusalError(f"{short(path)} was {'made' if live else 'deleted'} meanwhile; run again")
        body = patched(patched(live, step.resets), patch)
        for keys in _LABELLED:
            # Sent again, `labels/latest` would bring in a newer version that the plan does not show.
            if at(patch, *keys) and keys not in differences(live, patch):
                body = combine(body, nest(keys, at(live, *keys)))
        return {key: body[key] for key in patch} if step.action == "amend" else body

    def _read_back(self, path: str, patch: Json) -> None:
        live = self.arm.settled(path)
        if live and state_of(live) in FAILED:
            raise OperationFailedError(f"{short(path)} is {state_of(live)}: {self.arm.last_error(live)}")
        # The service spells a region in its own way, and chooses the SKU's name.
        if ignored := [keys for keys in differences(live, patch) if keys not in (("location",), ("sku", "name"))]:
            raise OperationFailedError(
                f"Azure accepted the change to {short(path)}, but did not keep {', '.join(map(label, ignored))}. "
                f"It has:\n{show(live, ignored)}"
            )

    def _with_context(self, message: str, path: str, step: Step, log: bool = True) -> str:
        if step.quota_cores:
            message += f"\nIt needs quota for {step.quota_cores} cores, with those that Azure reserves for upgrades."
        if "unrecoverable" in message:
            message += "\nSet this deployment to state: absent, and declare the mended one under a new name."
        if log and step.deployment:
            with suppress(RefusalError):  # a container that never started has no log
                if tail := log_tail(self.arm, path, step.live, step.patch):
                    message += f"\nThe end of the container's log:\n{tail}"
        return message

    def _pass_gate(self, endpoint: str, path: str, step: Step, gate: LoadCheck) -> None:
        deployed = patched(self.arm.call("GET", path), {"tags": None})
        subject, inputs = f"{path}#gate", fingerprint(deployed, dataclasses.asdict(gate), gate.body())
        self.failures.refuse_a_repeat(subject, inputs)
        report = load_check.run(self.arm, endpoint, step.deployment, gate)
        self.outcome.details["gates"][short(path)] = report.summary()
        if faults := report.faults():
            message = f"{short(path)} failed its gate, so the traffic stays as it was: {'; '.join(faults)}"
            self.failures.remember(subject, inputs, message)
            raise RefusalError(message)
        self.failures.forget(subject)
