from __future__ import annotations

import sys
from dataclasses import dataclass, field

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._common.declared import Declared, parse
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError
from ansible_collections.mlfleet.ops.plugins.module_utils._common.libraries import naming_missing_libraries


@dataclass(frozen=True)
class Login(Declared):
    token: str
    retries: int = 1

    def __post_init__(self):
        if self.retries < 0:
            raise ValueError("retries must not be negative")


@dataclass(frozen=True)
class Site(Declared):
    logins: list[Login] | None = field(default=None)


@pytest.mark.parametrize(
    ("login", "message"),
    [
        ({"token": "t", "retry": 1}, "site.logins[0].retry is not a setting; did you mean retries?"),
        ({}, "site.logins[0].token is missing; it is required"),
        ({"token": 12345}, "site.logins[0].token: it must be a valid string"),
        ({"token": "t", "retries": -1}, "site.logins[0]: retries must not be negative"),
        ({"token": "t", "retries": []}, "site.logins[0].retries: it must be a valid integer"),
        ("text", "site.logins[0] must be a dictionary, with keys such as token, retries"),
    ],
)
def test_a_fault_is_one_sentence_without_a_secret(login, message):
    with pytest.raises(RefusalError) as caught:
        parse(Site, {"logins": [login]}, "site")
    assert str(caught.value) == message


def test_a_missing_library_is_named_with_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "grafana_client", None)
    with pytest.raises(RefusalError, match=r"-m pip install 'grafana-client>=5'$"), naming_missing_libraries():
        __import__("grafana_client")
