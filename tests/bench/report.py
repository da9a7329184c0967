"""The benchmarks' results, as a table and a chart."""

import dataclasses
import html
import math
import re

SMALLER_IS_BETTER = {"ms", "MiB", "GB", "perplexity", "ppm"}


@dataclasses.dataclass
class Row:
    work: str
    unit: str
    ours: float
    peer: str
    theirs: float
    target: float | None = None

    @property
    def ratio(self):
        """Above 1, Ballast is the better."""
        return self.theirs / self.ours if self.unit in SMALLER_IS_BETTER else self.ours / self.theirs

    @property
    def missed(self):
        return self.target is not None and self.ratio < self.target

    def markdown(self):
        digits = 3 if self.unit == "perplexity" else 2  # Its goals are within a hundredth of 1.
        ratio = f"**{self.ratio:.{digits}f}**" if self.missed else f"{self.ratio:.{digits}f}"
        target = "" if self.target is None else f"{round(self.target, digits):g}"
        figures = f"{figure(self.ours)} {self.unit} | {figure(self.theirs)}, {self.peer}"
        return f"| {self.work} | {figures} | {ratio} | {target} |"


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}" if value < 50 else f"{value:.1f}"


def against(work, unit, figures, target):
    """Beside the best of the peers. `figures` are by server."""
    rows = [
        Row(work, unit, figures["Ballast"], peer, theirs, target)
        for peer, theirs in figures.items()
        if peer != "Ballast"
    ]
    return min(rows, key=lambda row: row.ratio)


def table(rows):
    return "\n".join(
        [
            "| Work | Ballast | Beside | Ratio | Goal |",
            "|---|---|---|---|---|",
            *(row.markdown() for row in rows),
        ]
    )


def chart(rows):
    """A bar from 1 to each ratio, on a logarithmic scale, with a tick at its goal."""
    rows = [row for row in rows if row.target]
    height = 18 * len(rows) + 50

    def x(ratio):
        return round(520 + 70 * math.log2(min(max(ratio, 0.5), 16)))

    parts = [f'<rect width="860" height="{height}" fill="white"/>']
    for ratio in (0.5, 1, 2, 4, 8, 16):
        parts.append(f'<path d="M{x(ratio)} 24V{height - 16}" stroke="{"#555" if ratio == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{x(ratio)}" y="16" text-anchor="middle">{ratio}×</text>')
    for index, row in enumerate(rows):
        y = 30 + 18 * index
        colour = "#d9822b" if row.missed else "#2b7bba"
        left, right = sorted((x(1), x(row.ratio)))
        parts += [
            f'<text x="440" y="{y + 10}" text-anchor="end">{html.escape(f"{row.work} / {row.peer}")}</text>',
            f'<rect x="{left}" y="{y}" width="{right - left}" height="12" fill="{colour}"/>',
            f'<path d="M{x(row.target)} {y - 2}v16" stroke="black" stroke-width="2"/>',
            f'<text x="{max(right, x(row.target)) + 6}" y="{y + 10}">{row.ratio:.2f}</text>',
        ]
    style = 'font-family="sans-serif" font-size="12"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="860" height="{height}" {style}>'
    return "\n".join([opening, *parts, "</svg>\n"])


def publish(rows, page):
    page.write_text(
        re.sub(r"\| Work \|.*?(?=\n\n)", lambda _: table(rows), page.read_text(), count=1, flags=re.DOTALL)
    )
    page.with_suffix(".svg").write_text(chart(rows))
