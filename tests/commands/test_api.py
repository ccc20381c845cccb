"""The Python API, and the schema that it shares with `--format json`."""

import json
import re
import runpy
from dataclasses import asdict, fields, is_dataclass

import pytest
from file_styles import notebook
from support import BROKEN, GATE_LAYER, MENDED, ROOT, write
from workbench import REPORTS

import fixgraph


def test_check_gives_what_the_json_does(bench, capsys):
    bench.holding(layers=GATE_LAYER, draft="def f(:")

    with bench.in_use():
        report, quiet = fixgraph.check("."), fixgraph.check([bench.folder / "layers.py"], ignore=["FG301"])

    assert (report.findings[0].rule, report.findings[0].line, quiet.findings) == ("FG301", 12, [])
    assert (report.exit_code, asdict(report)) == bench.report_of("check")
    assert capsys.readouterr() == ("", "")


def test_apply_and_verify(bench, tmp_path):
    script = bench.holding(train=BROKEN) / "train.py"

    with bench.in_use():
        proposed = fixgraph.apply(".", dry_run=True, steps=5)
        assert (proposed.written, proposed.run.steps, script.read_text()) == ([], 5, BROKEN)
        written = fixgraph.apply(script, ["python", "train.py"])
        judged = fixgraph.verify(".", against=write(tmp_path, train=BROKEN))

    assert (written.diff, written.findings[0].status, script.read_text()) == (proposed.diff, "verified", MENDED)
    assert (judged.verdict.verified, judged.exit_code) == (True, 0)


def test_a_notebook_may_call_apply_on_itself(bench):
    file = bench.clear() / "train.ipynb"
    file.write_text(notebook("import fixgraph\nprint(fixgraph.apply('train.ipynb').diff)", BROKEN))
    with bench.in_use():
        assert fixgraph.apply("train.ipynb").written == ["train.ipynb"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fixgraph.check("missing"), "missing: no such file or folder"),
        (lambda: fixgraph.check([]), "no path was given"),
        (lambda: fixgraph.apply(".", device="gpu"), "must be one of auto, cpu, cuda"),
    ],
)
def test_bad_usage_raises(call, message, bench):
    bench.holding(train=BROKEN)
    with bench.in_use(), pytest.raises(fixgraph.FixgraphError, match=message):
        call()


def test_the_schema_is_current_and_refuses_a_wrong_report(bench):
    made = runpy.run_path(str(ROOT / "docs" / "make_schema.py"))
    assert json.loads(made["FILE"].read_text()) == made["schema"](), "run `make docs`"
    bench.holding(layers=GATE_LAYER)
    _, report = bench.report_of("check")
    report["findings"][0]["status"] = "mended"
    assert not REPORTS.is_valid(report)


def test_every_public_name_and_field_has_docs():
    kinds = [kind for name in fixgraph.__all__ if is_dataclass(kind := getattr(fixgraph, name))]
    names = {*fixgraph.__all__, *(field.name for kind in kinds for field in fields(kind))}
    assert names - set(re.findall(r"`(\w+)", (ROOT / "docs" / "api.md").read_text())) == set()
