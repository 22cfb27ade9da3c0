"""Reads and plans every endpoint, and only then applies the plans."""

from __future__ import annotations

import dataclasses
from contextlib import suppress
from dataclasses import dataclass

from .._common.errors import RefusalError, ServiceError
from .._common.failures import Failures
from .._common.outcome import Outcome
from . import capacity, load_check, planner, reader
from .arm import Arm, OperationFailedError, display_name
from .assets import Assets
from .declared import Endpoint
from .documents import FAILED, Json, at, combine, diff_text, differences, fingerprint, label, nest, patched, state_of
from .load_check import LoadCheck
from .planner import Plan, Step

RETRY_VARIABLE = "aml_endpoint_retry_failed"

_LOG_LINES = 30
_LABELLED = (("properties", "model"), ("properties", "environmentId"))


def converge(arm: Arm, endpoints: list[Endpoint], failures: Failures, check_mode: bool) -> Outcome:
    assets = Assets(arm)
    snapshots = [reader.read(arm, assets, endpoint, wait=not check_mode) for endpoint in endpoints]
    plans = [planner.plan(snapshot) for snapshot in snapshots]
    reports = {plan.endpoint: plan.capacity for plan in plans}
    summary = [capacity.describe(f"{key}/{name}", report) for key in reports for name, report in reports[key].items()]
    outcome = Outcome(details={"capacity": reports, "summary": summary, "gates": {}})
    outcome.warnings += [warning for plan in plans for warning in plan.warnings]
    outcome.warnings += [warning for snapshot in snapshots for warning in reader.busy(snapshot)]

    rollout = _Rollout(arm, assets, failures, outcome, check_mode)
    problems = []
    with outcome.reported_on_failure():
        for plan in plans:
            try:
                rollout.apply(plan)
            except RefusalError as refusal:  # the other endpoints are still applied
                problems.append(str(refusal))
        if problems:
            raise RefusalError("\n".join(problems))
    return outcome


@dataclass(frozen=True)
class _Rollout:
    arm: Arm
    assets: Assets
    failures: Failures
    outcome: Outcome
    check_mode: bool

    def apply(self, plan: Plan) -> None:
        for step in plan.steps:
            path = self.arm.workspace.path(plan.endpoint, step.deployment)
            if step.action == "repair" and not self.failures.retry:
                reason = self._with_context(self.arm.describe_failure(display_name(path), step.live), path, step)
                raise RefusalError(f"{reason}\nCorrect its settings, or try it again with -e {RETRY_VARIABLE}=true.")
            if step.action in ("create", "update", "patch") and not step.uploads:  # an upload is a new input
                self.failures.refuse_a_repeat(path, fingerprint(step.patch))
            patch = step.patch
            for upload in step.uploads:
                if not self.check_mode:
                    patch = combine(patch, nest(upload.keys, self.assets.upload(upload)))
                self.outcome.changes.append(upload.describe(display_name(path)))
            if self.check_mode:
                self._report(plan, path, step)
            elif step.gate:
                self._run_gate(plan.endpoint, path, step, step.gate)
                self._report(plan, path, step)
            else:
                self._write(plan, path, step, patch)

    def _report(self, plan: Plan, path: str, step: Step) -> None:
        self.outcome.changes.append(step.describe(plan.endpoint))
        if step.action == "delete":
            self.outcome.add_diff(display_name(path), "state: present\n", "state: absent\n")
        elif keys := step.changed:
            self.outcome.add_diff(display_name(path), diff_text(step.live, keys), diff_text(step.patch, keys, True))

    def _write(self, plan: Plan, path: str, step: Step, patch: Json) -> None:
        method = {"delete": "DELETE", "patch": "PATCH"}.get(step.action, "PUT")
        try:
            operation = self.arm.start_write(method, path, lambda: self._body(path, step, patch))
        except ServiceError as error:
            if not error.refused:  # the write may have taken effect
                self._report(plan, path, step)
            raise RefusalError(self._with_context(str(error), path, step, log=False)) from None
        self._report(plan, path, step)
        try:
            if operation:
                self.arm.wait_for(operation, path)
            self._read_back(path, step, patch)
        except OperationFailedError as error:
            message = self._with_context(str(error), path, step)
            self.failures.remember(path, fingerprint(patch), message)
            raise RefusalError(message) from None
        self.failures.forget(path)
        if step.action == "delete":
            self.failures.forget(f"{path}#gate")

    def _body(self, path: str, step: Step, patch: Json) -> Json | None:
        """Reads the resource again: while earlier steps ran, someone may have moved traffic or scaled."""
        if step.action == "delete":
            return None
        live = self.arm.get_when_idle(path)
        if (live is None) != (step.action == "create"):
            raise RefusalError(
                f"Someone {'created' if live else 'deleted'} {display_name(path)} during this run. Run again."
            )
        body = patched(patched(live, step.resets), patch)
        for keys in _LABELLED:
            # Sending `labels/latest` again would deploy a newer version, which the plan does not show.
            if at(patch, *keys) and keys not in differences(live, patch):
                body = combine(body, nest(keys, at(live, *keys)))
        return {key: body[key] for key in patch} if step.action == "patch" else body

    def _read_back(self, path: str, step: Step, patch: Json) -> None:
        live = self.arm.get_when_idle(path)
        if live and step.action == "delete":
            raise RefusalError(f"Azure accepted the deletion of {display_name(path)}, but it still exists. Run again.")
        if state_of(live) in FAILED:
            raise OperationFailedError(self.arm.describe_failure(display_name(path), live))
        # Azure has its own spelling of a region, and chooses the SKU's name.
        if ignored := [keys for keys in differences(live, patch) if keys not in (("location",), ("sku", "name"))]:
            names = ", ".join(map(label, ignored))
            raise OperationFailedError(
                f"Azure accepted the change to {display_name(path)}, but did not keep {names}. "
                f"Use values that Azure supports, or remove them. Azure has:\n{diff_text(live, ignored)}"
            )

    def _with_context(self, message: str, path: str, step: Step, log: bool = True) -> str:
        if step.quota_cores:
            message += f"\nThe deployment needs quota for {step.quota_cores} cores, including Azure's upgrade reserve."
        if "unrecoverable" in message:
            message += "\nSet state: absent on this deployment, and add the corrected deployment with a new name."
        if log and step.deployment:
            with suppress(RefusalError):  # a container that never started has no log
                if tail := self.arm.log_tail(path, _LOG_LINES, step.live, step.patch):
                    message += f"\nThe end of the container's log:\n{tail}"
        return message

    def _run_gate(self, endpoint: str, path: str, step: Step, gate: LoadCheck) -> None:
        deployed = patched(self.arm.call("GET", path), {"tags": None})
        subject, inputs = f"{path}#gate", fingerprint(deployed, dataclasses.asdict(gate), gate.body())
        self.failures.refuse_a_repeat(subject, inputs)
        report = load_check.run(self.arm, endpoint, step.deployment, gate)
        self.outcome.details["gates"][display_name(path)] = report.summary()
        if not report.passed:
            message = f"{display_name(path)} failed its gate (load check), so no traffic was moved.\n{report.text()}"
            self.failures.remember(subject, inputs, message)
            raise RefusalError(message)
        self.failures.forget(subject)
