"""Line charts, drawn as SVG by the server."""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import Final

from twisted.web.template import Tag
from twisted.web.template import tags as t

from txrocket.console.markup import figure

_WIDTH, _HEIGHT = 600, 100
_LEAST_SPAN_S: Final = 60
# A longer silence means that nobody was looking, and is not drawn across.
_GAP_S: Final = 30


def _round_up(value: float) -> float:
    step: float = 10 ** math.floor(math.log10(max(value, 1)))
    return next(step * factor for factor in (1, 2, 5, 10) if step * factor >= value)


def chart(title: str, times_s: Sequence[float], series: dict[str, Sequence[float | None]]) -> Tag:
    """None stands for a value that had not been measured yet."""
    top = _round_up(max(value or 0 for values in series.values() for value in values))
    span_s = max(times_s[-1] - times_s[0], _LEAST_SPAN_S)
    start_s = times_s[-1] - span_s

    def path(values: Sequence[float | None]) -> str:
        steps, before_s = [], -math.inf
        for at_s, value in zip(times_s, values, strict=True):
            if value is None:
                continue
            x, y = (at_s - start_s) / span_s * _WIDTH, _HEIGHT - value / top * _HEIGHT
            steps.append(f"M{x:.1f} {y:.1f}h0" if at_s - before_s > _GAP_S else f"L{x:.1f} {y:.1f}")
            before_s = at_s
        return "".join(steps)

    lines = [
        Tag("path")(d=path(values), class_=f"line series-{n}")
        for n, values in enumerate(series.values())
    ]
    grid = Tag("path")(
        d="".join(f"M0 {y}H{_WIDTH}" for y in (0, _HEIGHT // 2, _HEIGHT)), class_="grid"
    )
    legend = (
        t.span(t.strong(figure(values[-1])), f" {name}", class_=f"key series-{n}")
        for n, (name, values) in enumerate(series.items())
    )
    ends = (t.span(f"{datetime.fromtimestamp(at_s):%H:%M:%S}") for at_s in (start_s, times_s[-1]))
    shape = {
        "viewBox": f"0 0 {_WIDTH} {_HEIGHT}",
        "preserveAspectRatio": "none",
        "aria-label": title,
    }
    return t.section(
        t.h2(title),
        t.p(*legend, class_="legend"),
        t.span(f"{top:,.0f}", class_="axis"),
        Tag("svg")(grid, *lines, role="img", class_="chart", **shape),
        t.p(*ends, class_="axis ends"),
        class_="card",
    )
