"""A missing library fails only the role that needs it, and says how to get it."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ansible.errors import AnsibleError

_REQUIREMENTS = Path(__file__).resolve().parents[2] / "requirements.txt"


@contextmanager
def importing_for(role: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        command = shlex.join([sys.executable, "-m", "pip", "install", "-r", str(_REQUIREMENTS)])
        raise AnsibleError(f"{role} needs the Python library {error.name} on the controller; run: {command}") from None
