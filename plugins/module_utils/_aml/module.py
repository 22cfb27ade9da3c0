"""What the Azure ML modules have in common."""

from __future__ import annotations

from typing import Any, NoReturn

from ansible.module_utils.basic import AnsibleModule

from .._common.declared import parse
from .._common.errors import RefusalError
from .arm import Arm
from .declared import Endpoint, parse_each, parse_endpoints
from .traffic import MAX_TAG_LENGTH
from .workspace import Credentials, Workspace

CREDENTIALS: dict[str, dict[str, Any]] = {
    "method": {"type": "str", "choices": ["service_principal", "cli", "managed_identity"]},
    "tenant_id": {"type": "str"},
    "client_id": {"type": "str"},
    "client_secret": {"type": "str", "no_log": True},
}
_CONNECTION = {
    "workspace": {"type": "dict", "required": True},
    "credentials": {"type": "dict", "default": {}, "options": CREDENTIALS},
}


class AmlModule(AnsibleModule):
    """Keeps `endpoints` out of the log and the result, as its variables may be secret.

    `no_log` would also hide every name and number in it wherever they appear in a message.
    """

    def __init__(self, arguments: dict[str, Any], supports_check_mode: bool = True) -> None:
        super().__init__(argument_spec={**_CONNECTION, **arguments}, supports_check_mode=supports_check_mode)
        self._endpoints = self.params.pop("endpoints", [])

    def fail_json(self, msg: str, **details: Any) -> NoReturn:
        """Hides the arguments: Ansible's checks run before `endpoints` is removed, and a secret's key may be wrong."""
        super().fail_json(msg, invocation={}, **details)

    def _log_invocation(self) -> None:
        self.log(f"Invoked for the workspace {self.params['workspace'].get('name')}")

    def endpoints(self) -> list[Endpoint]:
        return parse_endpoints(self._endpoints)

    def endpoints_and_refusals(self) -> tuple[list[Endpoint], list[str]]:
        return parse_each(self._endpoints)

    def site(self) -> str:
        site = str(self.params["site"]).strip()
        if len(site) > MAX_TAG_LENGTH:
            raise RefusalError(f"aml_endpoint_site has {len(site)} characters. Shorten it to {MAX_TAG_LENGTH}.")
        return site

    def connect(self, timeout: float = 3600) -> Arm:
        workspace = parse(Workspace, self.params["workspace"], "workspace")
        return Arm(workspace, parse(Credentials, self.params["credentials"], "credentials"), timeout)
