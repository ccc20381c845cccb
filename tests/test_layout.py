"""The boundaries between the packages, and between the code and its docs."""

import ast
import re
import runpy
import sys

import pytest
from support import FIXTURES, ROOT

from codemods.rules import all_rules
from verifier.verdict import HARNESS_CHECKS


def imports(files):
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    names |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    packages = {"the record" if name.startswith("verifier.record") else name.split(".")[0] for name in names}
    return packages - sys.stdlib_module_names


PROBE = set((ROOT / "verifier" / "probe").rglob("*.py"))


@pytest.mark.parametrize(
    ("files", "allowed"),
    [
        (set((ROOT / "codemods").rglob("*.py")), {"codemods", "libcst", "the record"}),
        (set((ROOT / "verifier" / "record").glob("*.py")), {"the record"}),
        (set((ROOT / "verifier").rglob("*.py")) - PROBE, {"psutil", "the record", "verifier"}),
        (PROBE, {"torch"}),
    ],
    ids=["codemods", "record", "verifier", "probe"],
)
def test_a_package_imports_only_what_it_may(files, allowed):
    assert imports(files) == allowed


def test_every_rule_has_fixtures_and_docs():
    docs = (ROOT / "docs" / "rules.md").read_text()
    assert re.findall(r"^\| \[(FG.*?)\]", docs, re.M) == [f"{rule.CODE} {rule.NAME}" for rule in all_rules().values()]
    pages = runpy.run_path(str(ROOT / "docs" / "make_rule_pages.py"))["pages"]()
    assert {page: page.read_text() for page in (ROOT / "fixgraph" / "rule_pages").iterdir()} == pages
    assert {path.name for path in FIXTURES.iterdir() if path.is_dir()} == {
        "jobs",
        "libraries",
        "notebooks",
        *(r.NAME for r in all_rules().values()),
    }


def test_every_check_is_run_and_has_docs():
    files = {path.stem for path in (ROOT / "verifier" / "checks").glob("[!_]*.py")}
    assert files == {check.NAME.replace(" ", "_") for check in HARNESS_CHECKS}
    docs = (ROOT / "docs" / "verification.md").read_text()
    assert [check.NAME for check in HARNESS_CHECKS if f"| {check.NAME} |" not in docs] == []
