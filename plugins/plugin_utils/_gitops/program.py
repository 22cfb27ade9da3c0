"""Packs the command `mlfleet-gitops` into one file, which is the same for the same sources.

It is installed apart from the repository, so that a bad commit cannot break what fetches the next one.
"""

from __future__ import annotations

import io
import zipfile
from pathlib import Path

_PLUGINS = Path(__file__).resolve().parents[2]
_SOURCES = ("module_utils/_common/*.py", "*_utils/_gitops/**/*.py")
_MAIN = """\
from pathlib import Path

from gitops.module_utils._gitops.layout import Layout
from gitops.plugin_utils._gitops.runner.cli import main

raise SystemExit(main(Layout(Path(__file__).parents[3])))
"""


def build() -> bytes:
    files = {"__main__.py": _MAIN.encode()}
    files.update({f"gitops/{folder}__init__.py": b"" for folder in ("", "module_utils/", "plugin_utils/")})
    for pattern in _SOURCES:
        files.update({f"gitops/{path.relative_to(_PLUGINS)}": path.read_bytes() for path in _PLUGINS.glob(pattern)})
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in sorted(files.items()):
            archive.writestr(zipfile.ZipInfo(name), content)
    return packed.getvalue()
