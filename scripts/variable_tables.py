"""Writes each role's variable tables into docs/ROLE.md, from its meta/argument_specs.yml.

A page marks a table's place, and names the entry points whose options go into it:

    <!-- variables: main load_check -->
    <!-- end of variables -->
"""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parent.parent
COMMAND = "python scripts/variable_tables.py"

_TABLE = re.compile(r"(<!-- variables: (?P<entry_points>[\w ]+) -->\n).*?(<!-- end of variables -->)", re.DOTALL)

Option = dict[str, Any]


def pages(root: Path = ROOT) -> dict[Path, str]:
    """What each role's page should hold, for the roles that have one."""
    roles = {root / "docs" / f"{role.name}.md": role for role in sorted((root / "roles").iterdir())}
    return {page: with_tables(_read(page), _specs(role)) for page, role in roles.items() if page.exists()}


def with_tables(page: str, specs: dict[str, Any]) -> str:
    def renewed(found: re.Match[str]) -> str:
        entry_points = [specs[name] for name in found["entry_points"].split()]
        options = {name: option for spec in entry_points for name, option in spec["options"].items()}
        rows = ["| Variable | Default | Meaning |", "|---|---|---|", *(_row(*item) for item in options.items())]
        # Without the blank line, some renderers take the closing marker for a row.
        return found[1] + "\n".join(rows) + "\n\n" + found[3]

    return _TABLE.sub(renewed, page)


def _row(name: str, option: Option) -> str:
    cells = (f"`{name}`", _default(option), _meaning(option))
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _default(option: Option) -> str:
    if option.get("required"):
        return "required"
    value = option.get("default", "")
    if value == "":
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}`"


def _meaning(option: Option) -> str:
    description = option["description"]
    sentences = [description] if isinstance(description, str) else list(description)
    for title, key in (("Choices", "choices"), ("Keys", "options")):
        if key in option:
            sentences.append(f"{title}: {', '.join(f'`{item}`' for item in option[key])}.")
    return " ".join(" ".join(sentences).split()).removesuffix(".")


def _specs(role: Path) -> dict[str, Any]:
    specs: dict[str, Any] = yaml.safe_load(_read(role / "meta/argument_specs.yml"))["argument_specs"]
    return specs


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def main() -> None:
    for page, text in pages().items():
        if text != _read(page):
            page.write_text(text, encoding="utf-8")
            print(f"Renewed {page.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
