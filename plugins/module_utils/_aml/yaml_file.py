"""Reads an `az ml` YAML file in any form that an editor saves it, or says what is wrong with it."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._common.errors import RefusalError
from .._common.yaml_text import MAX_BYTES, TAG, SavedTextError, as_text, compose
from .documents import DERIVED_VARIABLES, at

if TYPE_CHECKING:
    import yaml

_PLACEHOLDER = re.compile(r"\{\{ *\w+ *\}\}|<[A-Za-z_]+>")
_TEXT_KEYS = ("name", "version", "description")
_TEXT_SECTIONS = ("tags", "properties", "environment_variables")
_WAITS = ("request_timeout_ms", "max_queue_wait_ms")  # Azure shows 0 for one that is not set
_FREE_TEXT = ("description", *_TEXT_SECTIONS, "conda_file")


def read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as stream:
            document = _load(stream.read(MAX_BYTES + 1))
    except OSError as error:
        raise RefusalError(f"Cannot read {path}: {error.strerror}. Check the `file` setting.") from None
    except SavedTextError as error:
        raise RefusalError(f"{path}: {error}") from None
    if not isinstance(document, dict):
        raise RefusalError(f"{path} has no settings. Set `file` to the YAML file of an endpoint or a deployment.")
    _drop_what_azure_adds(document)
    return document


def refuse_placeholders(path: Path, value: object, key: str = "") -> None:
    if isinstance(value, dict):
        for name, item in value.items():
            if name not in _FREE_TEXT:
                refuse_placeholders(path, item, f"{key}.{name}".lstrip("."))
    elif isinstance(value, list):
        for item in value:
            refuse_placeholders(path, item, key)
    elif isinstance(value, str) and (found := _PLACEHOLDER.search(value)):
        raise RefusalError(
            f"{path}: {key} has the unfilled placeholder {found[0]}. Set the real value there or in the inventory."
        )


def _drop_what_azure_adds(document: dict[str, Any]) -> None:
    """The output of `az ml ... show` has these beside the settings."""

    def drop(section: object, *keys: str) -> None:
        for key in keys:
            if isinstance(section, dict):
                section.pop(key, None)

    drop(document, "resourceGroup")
    if at(document, "properties", "createdAt"):
        drop(document["properties"], "createdAt", "createdBy", "lastModifiedAt")
    drop(document.get("properties"), "AzureAsyncOperationUri", "azureml.onlineendpointid")
    assigned = at(document, "identity", "user_assigned_identities")
    for identity in (document.get("identity"), *(assigned if isinstance(assigned, list) else ())):
        drop(identity, "principal_id", "tenant_id", "client_id")
    if "provisioning_state" not in document:  # in a file that a person wrote, the rest are meant
        return
    drop(document.get("request_settings"), *(key for key in _WAITS if at(document, "request_settings", key) == 0))
    for key, source in (("model", "model"), ("code_configuration", "codeConfiguration")):
        if document.get(key):
            drop(document.get("environment_variables"), *DERIVED_VARIABLES[source])


def _load(content: bytes) -> object:
    import yaml

    try:
        root = compose(content)
    except SavedTextError as error:
        _refuse_placeholder_on(error.line, content)
        raise
    if root is None:
        return None
    constructor = yaml.SafeLoader("")
    try:
        _keep_text(root, constructor)
        return constructor.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        _refuse_placeholder_on(line, content)
        raise SavedTextError(
            f"line {line} has braces, a tag or a merge that cannot be read; put it in quotes"
        ) from None
    except (ValueError, LookupError, AttributeError):  # PyYAML raises these for `2024-13-45` or `!!bool maybe`
        raise SavedTextError("a value looks like a date or has a tag, but is not valid; put it in quotes") from None


def _refuse_placeholder_on(line: int | None, content: bytes) -> None:
    if line and (found := _PLACEHOLDER.search("".join(as_text(content).splitlines()[line - 1 : line]))):
        raise SavedTextError(f"line {line} has the unfilled placeholder {found[0]}; replace it with the real value")


def _keep_text(node: yaml.Node, constructor: yaml.SafeLoader, all_text: bool = False) -> None:
    """Where Azure takes text, `0123`, `1.10`, `12:30` and `no` must not become 83, 1.1, 750 and false."""
    import yaml

    if not isinstance(node, yaml.MappingNode):
        return
    constructor.flatten_mapping(node)
    for index, (key, value) in enumerate(node.value):
        node.value[index] = (_as_typed(key), _as_typed(value) if all_text or key.value in _TEXT_KEYS else value)
        if key.value != "conda_file":  # the SDK names an environment by this content as YAML reads it
            _keep_text(value, constructor, key.value in _TEXT_SECTIONS)


def _as_typed(node: yaml.Node) -> yaml.Node:
    import yaml

    if not isinstance(node, yaml.ScalarNode) or node.tag == f"{TAG}null" or node.value.lower() in ("true", "false"):
        return node
    # A new node, since an alias may use this one where a number is meant.
    return yaml.ScalarNode(f"{TAG}str", node.value, node.start_mark, node.end_mark)
