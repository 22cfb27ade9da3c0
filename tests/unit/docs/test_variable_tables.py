import re

import pytest
import yaml

from scripts import variable_tables

PAGES = variable_tables.pages()
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_the_tables_are_those_of_the_argument_spec(page):
    assert page.read_text() == PAGES[page], f"docs/{page.name} is stale; run: {variable_tables.COMMAND}"


@each_page
def test_the_tables_have_every_variable_with_the_default_that_applies(root, page):
    role = root / "roles" / page.stem
    specs = yaml.safe_load((role / "meta/argument_specs.yml").read_text())["argument_specs"]
    tables = "".join(re.findall(r"<!-- variables: .*?<!-- end of variables -->", page.read_text(), re.DOTALL))
    shown = dict(re.findall(r"^\| `(\w+)` \| (.*?) \| ", tables, re.MULTILINE))
    assert set(shown) == {name for spec in specs.values() for name in spec["options"]}, variable_tables.__doc__

    for name, value in yaml.safe_load((role / "defaults/main.yml").read_text()).items():
        cell = shown[name].strip("`").replace(r"\|", "|")
        assert (cell if isinstance(value, str) else yaml.safe_load(cell)) == value


def test_a_table_is_replaced_and_the_text_around_it_stays():
    options = {
        "a_mode": {"description": ["One | other.", "Two\nlines."], "choices": ["x", "y"], "default": "x"},
        "a_list": {"description": "A list.", "default": [1, True]},
    }
    specs = {"main": {"options": options}, "more": {"options": {"a_name": {"description": "It.", "required": True}}}}
    page = "Before\n<!-- variables: main more -->\n| old |\n<!-- end of variables -->\nAfter\n"
    assert variable_tables.with_tables(page, specs).splitlines() == [
        "Before",
        "<!-- variables: main more -->",
        "| Variable | Default | Meaning |",
        "|---|---|---|",
        r"| `a_mode` | `x` | One \| other. Two lines. Choices: `x`, `y` |",
        "| `a_list` | `[1, true]` | A list |",
        "| `a_name` | required | It |",
        "",
        "<!-- end of variables -->",
        "After",
    ]
