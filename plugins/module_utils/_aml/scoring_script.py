"""Checks a scoring script on the controller. Azure would report the same error only after ten minutes."""

from __future__ import annotations

import ast
import re
import sys
from pathlib import Path

from .._common.errors import RefusalError

_PYTHON = re.compile(r"(?<![\w.-])python *(?:==?|>=|~=| ) *(\d+)\.(\d+)")


def check(script: Path, conda_file: str) -> list[str]:
    """Gives warnings. The controller can judge the syntax only of a Python that is not newer than its own."""
    if script.suffix != ".py":
        return []
    try:
        ast.parse(script.read_bytes())
    except (SyntaxError, ValueError) as error:
        fault = f"line {getattr(error, 'lineno', None) or 1} of {script}: {getattr(error, 'msg', error)}"
        own = sys.version_info[:2]
        if not (found := _PYTHON.search(conda_file)):
            return [
                f"Python {own[0]}.{own[1]} on this machine finds a syntax error on {fault}. Unless the deployment's "
                "environment has a newer Python, the deployment will not start."
            ]
        if (int(found[1]), int(found[2])) <= own:
            raise RefusalError(
                f"Fix the syntax error on {fault}. If the script needs a newer Python than {found[1]}.{found[2]}, "
                "raise the version of `python` in the environment's conda file."
            ) from None
    return []
