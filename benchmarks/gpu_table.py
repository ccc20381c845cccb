"""The table of `make gpu-check`: its rows, which of them are right, and its text."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

STAND_INS = (
    "NO GPU WAS USED. This ran on the stand-ins (noisy kernels, autograd's device thread, CPU autocast), "
    "and says nothing about a card."
)


@dataclass(frozen=True)
class Machine:
    cards: list[str]
    versions: dict[str, str | None]


@dataclass(frozen=True)
class Row:
    name: str
    expected: str
    actual: str
    devices: list[str]
    seconds: float
    detail: str = ""

    def mark(self, machine: Machine) -> str:
        if self.actual == "skipped":
            return "skipped"
        is_on_a_card = any(device.startswith("cuda") for device in self.devices)
        return "ok" if self.actual == self.expected and (is_on_a_card or not machine.cards) else "WRONG"


def rows_of_tests(junit: Path) -> list[Row]:
    """tests/conftest.py records the properties."""
    rows = []
    for case in ElementTree.parse(junit).iter("testcase"):
        pairs = [(entry.attrib["name"], entry.attrib["value"]) for entry in case.iter("property")]
        recorded, skipped = dict(pairs), case.find("skipped")
        expected, actual = recorded.get("expected", "passed"), recorded.get("actual", "passed")
        if any(part.tag in ("failure", "error") for part in case) and actual == expected:
            actual = "failed"
        name = case.attrib["name"].removeprefix("test_").replace("_", " ").replace("[", ": ").removesuffix("]")
        devices = sorted({value for key, value in pairs if key == "device"})
        actual, detail = (actual, "") if skipped is None else ("skipped", skipped.get("message", ""))
        rows.append(Row(name, expected, actual, devices, float(case.get("time", 0)), detail))
    return sorted(rows, key=lambda row: (row.expected == "passed", row.name))


def table(machine: Machine, rows: list[Row], seconds: float) -> str:
    """In Markdown, so that it can be pasted into an issue or the docs."""
    cells = [["Check", "Expected", "Actual", "Ran on", "Seconds", "Result"]]
    for row in rows:
        actual = f"{row.actual}: {row.detail}" if row.detail else row.actual
        cells.append(
            [row.name, row.expected, actual, ", ".join(row.devices) or "-", f"{row.seconds:.0f}", row.mark(machine)]
        )
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in cells]
    cards = ", ".join(f"{count} x {name}" for name, count in Counter(machine.cards).items())
    versions = ", ".join(f"{name} {version or 'none'}" for name, version in machine.versions.items())
    marks = Counter(row.mark(machine) for row in rows)
    total = f"{marks['ok']} ok, {marks['WRONG']} wrong, {marks['skipped']} skipped, in {seconds:.0f} s."
    return "\n".join([f"Card: {cards}." if cards else STAND_INS, f"Versions: {versions}.", "", *lines, "", total])
