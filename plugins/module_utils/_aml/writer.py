"""Writes to one endpoint and its deployments, reads each write back, and lists it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field

from .._common.errors import RefusalError, ServiceError
from .._common.outcome import Outcome
from .arm import Arm, OperationFailedError, display_name
from .assets import Assets, Upload
from .documents import (
    FAILED,
    Json,
    at,
    combine,
    diff_text,
    differences,
    fingerprint,
    label,
    nest,
    patched,
    state_of,
    without_default_egress,
)
from .steps import COUNT, Inputs, WriteStep

_LOG_LINES = 30
_WHAT_RUNS = ("model", "environmentId", "codeConfiguration", "environmentVariables", "requestSettings")
_LABELLED = (("properties", "model"), ("properties", "environmentId"))


@dataclass(frozen=True)
class Writer:
    arm: Arm
    assets: Assets
    outcome: Outcome
    endpoint: str
    check_mode: bool
    site: str
    _uploaded: dict[int, Json] = field(default_factory=dict)  # by each Upload's identity, the patch that sets its ID

    def path(self, deployment: str | None = None) -> str:
        return self.arm.workspace.path(self.endpoint, deployment)

    def upload(self, step: WriteStep) -> None:
        """A proof and its original share their uploads."""
        for upload in step.uploads:
            if id(upload) not in self._uploaded:
                self._uploaded[id(upload)] = {} if self.check_mode else nest(upload.keys, self.assets.upload(upload))
                owner = step.proves.deployment if step.proves else step.deployment
                self.outcome.changes.append(upload.describe(f"{self.endpoint}/{owner}"))

    def with_uploads(self, patch: Json, uploads: list[Upload]) -> Json:
        """Those that are not made yet keep their placeholders."""
        for upload in uploads:
            patch = combine(patch, self._uploaded.get(id(upload), {}))
        return patch

    def digest(self, inputs: Inputs) -> str:
        return inputs.digest(self.with_uploads({}, inputs.uploads))

    def standing(self, deployment: str) -> str:
        """The subject under which a deployment that failed a gate or a canary is known without its declaration."""
        return f"{self.path(deployment)}#standing"

    def digest_of_live(self, deployment: str) -> str:
        live = self.arm.get(self.path(deployment))
        return fingerprint([at(live, "properties", key) for key in _WHAT_RUNS])

    def write(self, step: WriteStep, patch: Json | None = None) -> None:
        """`patch` is the step's, with the IDs of its uploads."""
        path, patch = self.path(step.deployment), step.patch if patch is None else patch
        if self.check_mode:
            self._report(step)
            return
        if self._is_done(step):
            return
        method = {"delete": "DELETE", "patch": "PATCH"}.get(step.action, "PUT")
        try:
            operation = self.arm.start_write(method, path, lambda: self._body(step, patch))
        except ServiceError as error:
            if not error.refused:  # the write may have taken effect
                self._report(step)
            raise ServiceError(self.with_context(str(error), step, log=False), error.status) from None
        self._report(step)
        try:
            if operation:
                self.arm.wait_for(operation, path)
            self._read_back(step, patch)
        except OperationFailedError as error:
            raise OperationFailedError(self.with_context(str(error), step)) from None

    def with_context(self, message: str, step: WriteStep, log: bool = True) -> str:
        if step.quota_cores:
            message += f"\nThe deployment needs quota for {step.quota_cores} cores, including Azure's upgrade reserve."
        if "unrecoverable" in message and not step.copy_of:
            message += "\nSet state: absent on this deployment, and add the corrected deployment with a new name."
        if log and step.deployment:
            message += self.log_tail(step.deployment, step.live or step.copy_of, step.patch)
        return message

    def log_tail(self, deployment: str, live: Json | None, patch: Json | None = None) -> str:
        with suppress(RefusalError):  # a container that never started has no log
            if tail := self.arm.log_tail(self.path(deployment), _LOG_LINES, live, patch):
                return f"\nThe end of the container's log:\n{tail}"
        return ""

    def _report(self, step: WriteStep) -> None:
        subject = display_name(self.path(step.deployment))
        self.outcome.changes.append(step.describe(self.endpoint))
        if step.action == "delete":
            self.outcome.add_diff(subject, "state: present\n", "state: absent\n")
        elif keys := step.changed:
            self.outcome.add_diff(subject, diff_text(step.live, keys), diff_text(step.patch, keys, True))

    def _is_done(self, step: WriteStep) -> bool:
        """A killed run's deletion may end meanwhile. And a step that adds instances must never take any away."""
        if step.action != "delete" and step.instances_added <= 0:
            return False
        live = self.arm.get_when_idle(self.path(step.deployment))
        return live is None if step.action == "delete" else (at(live, *COUNT) or 0) >= at(step.patch, *COUNT)

    def _body(self, step: WriteStep, patch: Json) -> Json | None:
        """Reads the resource again: while earlier steps ran, someone may have moved traffic or scaled."""
        if step.action == "delete":
            return None
        path = self.path(step.deployment)
        live = self.arm.get_when_idle(path)
        if (live is None) != (step.action == "create"):
            raise RefusalError(
                f"Someone {'created' if live else 'deleted'} {display_name(path)} during this run. Run again."
            )
        live = live or step.copy_of
        body = patched(patched(live, step.resets), patch)
        for keys in _LABELLED:
            # Sending `labels/latest` again would deploy a newer version, which the plan does not show.
            if at(patch, *keys) and keys not in differences(live, patch):
                body = combine(body, nest(keys, at(live, *keys)))
        return {key: body[key] for key in patch} if step.action == "patch" else without_default_egress(body, patch)

    def _read_back(self, step: WriteStep, patch: Json) -> None:
        subject = display_name(self.path(step.deployment))
        live = self.arm.get_when_idle(self.path(step.deployment))
        if live and step.action == "delete":
            raise RefusalError(f"Azure accepted the deletion of {subject}, but it still exists. Run again.")
        if state_of(live) in FAILED:
            raise OperationFailedError(self.arm.describe_failure(subject, live))
        # Azure has its own spelling of a region, and chooses the SKU's name.
        if ignored := [keys for keys in differences(live, patch) if keys not in (("location",), ("sku", "name"))]:
            names = ", ".join(map(label, ignored))
            raise OperationFailedError(
                f"Azure accepted the change to {subject}, but did not keep {names}. "
                f"Use values that Azure supports, or remove them. Azure has:\n{diff_text(live, ignored)}"
            )
