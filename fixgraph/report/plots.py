"""The loss and the size of the live graph in each step, before and after a fix, as SVG."""

import math
from collections.abc import Callable, Iterator, Mapping
from xml.etree.ElementTree import Element

from fixgraph.report.escaping import element
from fixgraph.report.model import Traces
from verifier.trace import Backward, Trace

Points = dict[int, float]  # by step

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 440, 240, 60, 16, 12, 40
TICKS, MOST_DOTS = 5, 60
SERIES = {"forced": "before, forced on past the error", "after": "after", "before": "before"}


def plots(traces: Traces) -> Element:
    runs = {"after": traces.after, "before": traces.before}
    failed_step = traces.before.failure.step if traces.before.failure else None
    if failed_step:
        runs = {"forced": traces.forced_on} | runs
    legend = [element(f"span.key.{name}", SERIES[name]) for name in reversed(runs)]
    legend += [element("span.before", f"\u2715 the error, in step {failed_step}")] if failed_step else []
    figures = (
        _figure(caption, {name: _points(trace, read) for name, trace in runs.items()}, failed_step, floor)
        for caption, read, floor in (("Loss", _loss, None), ("Live graph size, in nodes", _size, 0))
    )
    return element("div", element("p.legend", *legend), element("div.plots", *figures))


def _loss(passes: list[Backward]) -> float | None:
    """The loss of a step's first backward, as the original may not reach the others."""
    return min(passes, key=lambda backward: backward.returns).loss


def _size(passes: list[Backward]) -> float | None:
    return max(backward.live_nodes for backward in passes) if passes[0].generations else None


def _points(trace: Trace, read: Callable[[list[Backward]], float | None]) -> Points:
    steps: dict[int, list[Backward]] = {}
    for backward in trace.backwards:
        steps.setdefault(backward.step, []).append(backward)
    values = {step: read(passes) for step, passes in steps.items()}
    return {step: value for step, value in values.items() if value is not None and math.isfinite(value)}


def _ticks(low: float, high: float, least_gap: float) -> list[float]:
    """Round numbers that cover the range."""
    rough = max((high - low) / TICKS, least_gap, abs(high) * 1e-4) or 1
    unit = 10 ** math.floor(math.log10(rough))
    gap = next(factor * unit for factor in (1, 2, 5, 10) if factor * unit >= rough)
    first = math.floor(low / gap)
    return [index * gap for index in range(first, max(first + 1, math.ceil(high / gap)) + 1)]


def _figure(caption: str, series: Mapping[str, Points], failed_step: int | None, floor: float | None) -> Element:
    values = [value for points in series.values() for value in points.values()]
    if not values:
        return element("figure", element("figcaption", caption), element("p", "The runs gave no such number."))
    xs = _ticks(0, max(failed_step or 1, *(step for points in series.values() for step in points)), 1)
    ys = _ticks(min(values) if floor is None else floor, max(values), floor is not None)

    def x(step: float) -> float:
        return round(LEFT + (WIDTH - LEFT - RIGHT) * step / xs[-1], 1)

    def y(value: float) -> float:
        return round(TOP + (HEIGHT - TOP - BOTTOM) * (ys[-1] - value) / (ys[-1] - ys[0]), 1)

    def drawn() -> Iterator[Element]:
        for tick in ys:
            yield element("line.grid", x1=LEFT, x2=WIDTH - RIGHT, y1=y(tick), y2=y(tick))
            yield element("text", f"{tick:.5g}", x=LEFT - 6, y=y(tick) + 4, text_anchor="end")
        yield from (element("text", f"{tick:.0f}", x=x(tick), y=HEIGHT - 22, text_anchor="middle") for tick in xs)
        yield element("text", "step", x=x(xs[-1] / 2), y=HEIGHT - 4, text_anchor="middle")
        for name, points in series.items():
            yield element(f"polyline.{name}", points=" ".join(f"{x(s)},{y(value)}" for s, value in points.items()))
            for step, value in list(points.items())[:: 1 + len(points) // MOST_DOTS]:
                tip = element("title", f"{SERIES[name]}, step {step}: {value:.6g}")
                yield element(f"circle.{name}", tip, cx=x(step), cy=y(value), r=2.5)
        if failed_step:  # an error in the forward pass leaves no number
            height = series["before"].get(failed_step, ys[0])
            yield element("path.before", d=f"M{x(failed_step) - 6},{y(height) - 6}l12,12m0,-12l-12,12")

    picture = element("svg", *drawn(), viewBox=f"0 0 {WIDTH} {HEIGHT}", role="img", aria_label=f"{caption}, by step")
    return element("figure", element("figcaption", caption), picture)
