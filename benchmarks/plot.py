"""A run's rates as a bar chart in SVG, with Apache's as the unit."""

from html import escape

from benchmarks.report import Row

_WIDTH, _LEFT, _RIGHT, _ROW = 860, 310, 170, 28


def chart(bars: list[Row]) -> str:
    unit_width = (_WIDTH - _LEFT - _RIGHT) / max(1, *(bar.ratio for bar in bars))
    height, line_x = _ROW * (len(bars) + 2), _LEFT + unit_width
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<path d="M{line_x:.0f} 26V{height - 10}" stroke="#555" stroke-dasharray="4"/>',
        f'<text x="{line_x:.0f}" y="18" text-anchor="middle">Apache 4.9.7</text>',
    ]
    for number, bar in enumerate(bars):
        y, width = 36 + number * _ROW, bar.ratio * unit_width
        parts += (
            f'<text x="{_LEFT - 10}" y="{y + 14}" text-anchor="end">{escape(bar.title)}</text>',
            f'<rect x="{_LEFT}" y="{y}" width="{width:.0f}" height="20" fill="#d9480f"/>',
            f'<text x="{max(_LEFT + width, line_x) + 8:.0f}" y="{y + 14}">'
            f"{bar.ratio:.2f}× · {bar.rate:,.0f} a second</text>",
        )
    return "\n".join([*parts, "</svg>\n"])
