from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ansible.errors import AnsibleFilterError

from ...module_utils._common.errors import RefusalError
from ...module_utils._common.libraries import naming_missing_libraries


@contextmanager
def refusing_as_a_filter() -> Iterator[None]:
    try:
        with naming_missing_libraries():
            yield
    except RefusalError as refusal:
        raise AnsibleFilterError(str(refusal)) from None
