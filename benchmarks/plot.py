"""A run's rates as a bar chart in SVG, with Apache's as the unit."""

from html import escape

from benchmarks.runs import RATE, Figures

_WIDTH, _LEFT, _RIGHT, _ROW = 860, 310, 170, 28
_COLOURS = {"txrocket": "#d9480f", "pure": "#e9a27f"}


def chart(figures: dict[str, Figures]) -> str:
    bars = [
        (title + ", no extension" * (name == "pure"), name, rate, rate / apaches)
        for (title, unit), apaches in figures["apache"].items()
        for name in _COLOURS
        if unit == RATE and (rate := figures.get(name, {}).get((title, unit)))
    ]
    unit_width = (_WIDTH - _LEFT - _RIGHT) / max(1, *(bar[-1] for bar in bars))
    height, line_x = _ROW * (len(bars) + 2), _LEFT + unit_width
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<path d="M{line_x:.0f} 26V{height - 10}" stroke="#555" stroke-dasharray="4"/>',
        f'<text x="{line_x:.0f}" y="18" text-anchor="middle">Apache 4.9.7</text>',
    ]
    for number, (title, name, rate, ratio) in enumerate(bars):
        y, width = 36 + number * _ROW, ratio * unit_width
        parts += (
            f'<text x="{_LEFT - 10}" y="{y + 14}" text-anchor="end">{escape(title)}</text>',
            f'<rect x="{_LEFT}" y="{y}" width="{width:.0f}" height="20" fill="{_COLOURS[name]}"/>',
            f'<text x="{max(_LEFT + width, line_x) + 8:.0f}" y="{y + 14}">'
            f"{ratio:.2f}× · {rate:,.0f} a second</text>",
        )
    return "\n".join([*parts, "</svg>\n"])
