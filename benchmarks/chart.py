"""A row's first figure as a bar chart in SVG."""

import math
from html import escape

from benchmarks.schedule import Results
from benchmarks.summary import figures_of, number
from benchmarks.table import Row

_WIDTH, _LABELS, _LONGEST_BAR, _LINE, _TOP = 760, 220, 440, 30, 52
_OURS, _THEIRS = "#1f6feb", "#9aa4af"


def draw(row: Row, results: Results) -> str:
    figure = figures_of(results)[0]
    medians = {entry: result.median(figure) for entry, result in results.items() if figure in result.samples}
    longest = max(filter(math.isfinite, medians.values()), default=0) or 1
    heading = f"{row.title}: {figure.unit}, {'more' if figure.more_is_better else 'less'} is better"
    height = _TOP + _LINE * len(medians) + 10
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}"'
        ' font-family="sans-serif" font-size="14" fill="#1f2328">',
        '<rect width="100%" height="100%" rx="6" fill="white"/>',
        f'<text x="16" y="28" font-weight="bold">{escape(heading)}</text>',
    ]
    for place, entry in enumerate(sorted(medians, key=medians.__getitem__, reverse=figure.more_is_better)):
        top, length = _TOP + place * _LINE, _LONGEST_BAR * min(medians[entry] / longest, 1)
        colour = _OURS if entry.side.name == "barrow" else _THEIRS
        shapes += [
            f'<text x="{_LABELS - 10}" y="{top + 15}" text-anchor="end">{escape(entry.title)}</text>',
            f'<rect x="{_LABELS}" y="{top}" width="{length:.1f}" height="20" fill="{colour}"/>',
            f'<text x="{_LABELS + length + 8:.1f}" y="{top + 15}">{number(medians[entry])}</text>',
        ]
    return "\n".join([*shapes, "</svg>\n"])
