"""What the manual's prose points at exists: pages, headings, commands, paths and names."""

import re
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest

from tests.playbooks import ROOT
from tests.unit.docs import commands
from tests.unit.docs.names import ROLES, VARIABLES, check_our_path
from tests.unit.docs.pages import PAGES, anchors, blocks, code_spans, links, tokens

ENGLISH, CHINESE = ROOT / "README.md", ROOT / "README.zh-CN.md"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@cache
def other_names():
    """Plugins, playbooks, scenarios, groups and metrics, which may have a role's prefix too."""
    files = [*ROOT.glob("plugins/[!_]*/*.py"), *ROOT.glob("playbooks/*.yml"), *ROOT.glob("molecule/*")]
    groups = re.findall(r"hosts: (\w+)", "".join(path.read_text() for path in ROOT.glob("playbooks/*.yml")))
    return ROLES | {path.stem for path in files} | set(groups) | metric_names()


def metric_names():
    scaler = re.findall(r'"(scaler_\w+)"', (ROOT / "roles/scaler/files/daemon/src/slurm_scaler/metrics.py").read_text())
    runner = "".join(path.read_text() for path in ROOT.glob("plugins/plugin_utils/_gitops/runner/*.py"))
    gitops = [f"gitops_{name}" for name in re.findall(r'gauge\(\s*"(\w+)"', runner)]
    return {*scaler, *(f"{counter}_total" for counter in scaler), *gitops}


def unknown_names(text):
    named = set(re.findall(rf"(?<![\w/.])(?:{'|'.join(ROLES)})_\w+\b(?![*.])", text))
    return named - VARIABLES.keys() - other_names()


@each_page
def test_links_lead_somewhere(page):
    for link in map(urlsplit, links(page)):
        if not link.scheme:
            target = (page.parent / link.path).resolve() if link.path else page
            assert target.exists(), link.path
            assert not link.fragment or unquote(link.fragment) in anchors(target), link.geturl()


@each_page
def test_commands_and_paths_in_the_prose_exist(page):
    for span in code_spans(page):
        check_our_path(span)
        program, _space, rest = span.partition(" ")
        if program in commands.PROGRAMS and re.match(r"[a-z-]", rest) and "failed" not in rest:
            for words in commands.split(span):
                commands.check(words)


@each_page
def test_names_with_a_roles_prefix_exist(page):
    assert unknown_names(" ".join(code_spans(page))) == set()


@pytest.mark.parametrize("name", ["scaler_timeout", "gitops_interval", "tfs_logging_image", "scaler_picture"])
def test_an_invented_name_would_be_caught(name):
    assert unknown_names(name) == {name}


def test_the_readme_leads_to_every_page():
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} - set(links(ENGLISH)) == set()


def test_the_chinese_readme_has_the_same_commands_links_and_parts():
    def outline(page, other):
        return {
            "blocks": [(block.language, re.sub(r" +# .*", "", block.text)) for block in blocks(page)],
            "code": sorted(set(code_spans(page))),
            "links": [link.replace(other.name, "the other README") for link in links(page)],
            "parts": [token.tag for token in tokens(page) if token.type in ("heading_open", "tr_open")],
            "versions": sorted(set(re.findall(r"\d+(?:\.\d+)+", page.read_text(encoding="utf-8")))),
        }

    assert outline(CHINESE, ENGLISH) == outline(ENGLISH, CHINESE)
