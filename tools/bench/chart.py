#!/usr/bin/env python3
"""Draws the results of compare.py --json as a bar chart. It needs matplotlib.

Each suite shows three cases: attnjit's worst, median and best against the fastest peer.
"""

from __future__ import annotations

import argparse
import statistics
from pathlib import Path
from typing import Any

from results import FASTEST, OURS, PEERS, Results, Row, leads

# The background is clear, so each colour must stand out on both white and near black.
INK = "#757e89"
COLOURS = dict(
    zip(
        [OURS, *PEERS.values()],
        ["#e8590c", "#4c8fd6", "#9aa3ad", "#9b7ad6", "#2fa58f"],
        strict=True,
    )
)
COLUMNS = 2
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "figure.constrained_layout.wspace": 0.07,
    "figure.constrained_layout.hspace": 0.08,
    "text.color": INK,
    "ytick.labelcolor": INK,
    "svg.fonttype": "none",  # Text as text is a tenth of the size.
    "svg.hashsalt": "attnjit",  # The same results give the same file.
}


def shown(rows: list[Row]) -> list[tuple[float, Row]]:
    """Of two middle cases it takes the worse."""
    ranked = leads(rows, FASTEST)
    places = {0, (len(ranked) - 1) // 2, len(ranked) - 1} if ranked else set()
    return [ranked[place] for place in sorted(places)]


def by_suite(runs: list[Results]) -> dict[str, list[Row]]:
    if len({(run.device, run.dtype, run.scores) for run in runs}) > 1:
        raise ValueError("the files differ in their card, dtype or scores")
    suites: dict[str, list[Row]] = {}
    for run in runs:
        for row in run.rows:
            rows = suites.setdefault(row.suite + ", deterministic" * run.deterministic, [])
            if row.failed:
                raise ValueError(f"{row.case} failed, and leaving it out would hide that")
            if any(row.case == other.case for other in rows):
                raise ValueError(f"{row.case} is given twice")
            rows.append(row)
    for name, rows in suites.items():
        if not shown(rows):
            raise ValueError(f"no peer ran in {name}")
    if not suites:
        raise ValueError("there are no results")
    return suites


def short(rate: float) -> str:
    """Four digits would be wider than a bar."""
    return f"{rate / 1000:.1f}k" if rate >= 1000 else f"{rate:.0f}"


def draw_suite(axes: Any, name: str, rows: list[Row]) -> None:
    cases = shown(rows)
    width = 0.86 / len(COLOURS)
    for place, (_, row) in enumerate(cases):
        rates = row.rates
        ran = [library for library in COLOURS if library in rates]
        for slot, library in enumerate(ran):
            centre = place + (slot - (len(ran) - 1) / 2) * width
            bar = axes.bar(centre, rates[library], width * 0.9, color=COLOURS[library])
            axes.bar_label(bar, fmt=short, fontsize=7, padding=1)
    labels = [f"{row.case}\n{lead:.2f}\N{MULTIPLICATION SIGN}" for lead, row in cases]
    axes.set_xticks(range(len(cases)), labels, color=INK, fontsize=8)
    ratios = [lead for lead, _ in leads(rows, FASTEST)]
    mean = (
        f"{statistics.geometric_mean(ratios):.2f}\N{MULTIPLICATION SIGN} over {len(ratios)} cases"
    )
    axes.set_title(f"{name}, {rows[0].unit}", loc="left", fontsize=10, fontweight="bold")
    axes.set_title(mean, loc="right", fontsize=9)
    axes.set(xlim=(-0.5, 2.5), yticks=[])
    axes.margins(y=0.1)
    axes.tick_params(length=0)
    axes.spines[["left", "right", "top"]].set_visible(False)
    axes.spines["bottom"].set_color(INK)


def draw(suites: dict[str, list[Row]], setting: str, output: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    matplotlib.rcParams.update(STYLE)
    columns = min(COLUMNS, len(suites))
    lines = -(-len(suites) // columns)
    figure = Figure(figsize=(9, 1.75 * lines + 0.6), layout="constrained")
    for number, (name, rows) in enumerate(suites.items(), 1):
        draw_suite(figure.add_subplot(lines, columns, number), name, rows)
    raced = {library for rows in suites.values() for row in rows for library in row.rates}
    keys = [Patch(color=colour, label=name) for name, colour in COLOURS.items() if name in raced]
    figure.legend(handles=keys, loc="outside upper center", ncols=len(keys), frameon=False)
    rule = "The worst, median and best case against the fastest peer, and the geometric mean."
    figure.supxlabel(f"{setting}. {rule}", fontsize=8)
    figure.savefig(output, transparent=True, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="files from compare.py --json")
    parser.add_argument("--output", type=Path, required=True, help="an .svg or .png file")
    args = parser.parse_args()
    try:
        runs = [Results.load(path) for path in args.results]
        suites = by_suite(runs)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    scores = "" if runs[0].scores == "normal" else f", {runs[0].scores} scores"
    draw(suites, f"{runs[0].device}, {runs[0].dtype}{scores}", args.output)


if __name__ == "__main__":
    main()
