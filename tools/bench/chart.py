#!/usr/bin/env python3
"""Draws the README's chart from the folder that figures.py fills. It needs matplotlib.

Plain shapes, random serving batches and real models' calls stand side by side. Every case has a
mark, so no loss can hide in a mean.
"""

from __future__ import annotations

import argparse
import statistics
from dataclasses import dataclass
from pathlib import Path
from textwrap import fill
from typing import Any

from results import FASTEST, OURS, Batches, Results, leads

PLAIN = ("prefill", "variants", "decode", "backward")
TIE = 0.03  # Ratios move by that much between runs.
HALF = 0.5

# The background is clear, so each colour must stand out on both white and near black.
INK, GOOD, BAD = "#757e89", "#4c8fd6", "#e8420c"
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "figure.constrained_layout.wspace": 0.06,
    "text.color": INK,
    "xtick.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": INK,
    "svg.fonttype": "none",  # Text as text is a tenth of the size.
    "svg.hashsalt": "attnjit",  # The same results give the same file.
}


@dataclass(frozen=True)
class Panel:
    title: str
    against: str
    groups: dict[str, list[float]]
    is_share: bool = False  # Of the card's limit. Otherwise a value is a speed over a peer's.
    unraced: int = 0  # Cases that no peer offers.

    def is_loss(self, value: float) -> bool:
        return value < (HALF if self.is_share else 1 - TIE)

    def text(self, value: float) -> str:
        return f"{value:.0%}" if self.is_share else f"{value:.2f}\N{MULTIPLICATION SIGN}"

    def spread(self, values: list[float]) -> str:
        return f"{self.text(statistics.geometric_mean(values))}, worst {self.text(min(values))}"

    def headline(self) -> str:
        values = [value for group in self.groups.values() for value in group]
        losses = f"{sum(map(self.is_loss, values))} of {len(values)}"
        return f"{self.spread(values)}; {losses} {'under half' if self.is_share else 'lost'}"


def raced(title: str, runs: list[Results], whose: str = "") -> Panel:
    rows = [row for run in runs for row in run.rows]
    if failed := [row.case for row in rows if row.failed]:
        raise ValueError(f"{failed[0]} failed, and leaving it out would hide that")
    groups: dict[str, list[float]] = {row.suite: [] for row in rows}
    for lead, row in leads(rows, FASTEST):
        groups[row.suite].append(lead)
    if not rows or not all(groups.values()):
        raise ValueError(f"no peer ran in some of the {title.lower()}")
    peers = sorted({name for row in rows for name in row.rates} - {OURS}, key=str.lower)
    unraced = len(rows) - sum(map(len, groups.values()))
    names = ", ".join(name.replace(" ", "\N{NO-BREAK SPACE}") for name in peers)
    return Panel(title, f"Speed over the fastest of {whose}{names}", groups, unraced=unraced)


def read(folder: Path) -> tuple[str, list[Panel]]:
    """The card, and what to draw."""
    names = (*PLAIN, "batches", "models")
    if missing := [name for name in names if not (folder / f"{name}.json").exists()]:
        command = f"tools/dev figures --folder {folder} {' '.join(missing)}"
        raise ValueError(f"{missing[0]}.json is missing: run {command}")
    *plain, models = (Results.load(folder / f"{name}.json") for name in (*PLAIN, "models"))
    batches = Batches.load(folder / "batches.json")
    if len({batches.device, *(run.device for run in (*plain, models))}) > 1:
        raise ValueError("the files differ in their card: measure them all on one")
    limit = "Share of the speed that the card's memory and matrix units allow"
    return batches.device, [
        raced("Plain shapes", plain),
        Panel("Random serving batches", limit, batches.shares(), is_share=True),
        raced("Real models' calls", [models], "PyTorch's backends: "),
    ]


def draw_panel(axes: Any, panel: Panel, ratios: tuple[float, float]) -> None:
    """`ratios` is the range that the panels of races share."""
    if panel.is_share:
        top = max(1, *map(max, panel.groups.values()))
        ends, ticks = (0.0, top * 1.04), [0, 0.25, 0.5, 0.75, 1]
        labels = [panel.text(tick) for tick in ticks]
    else:
        axes.set_xscale("log")
        ends, ticks = ratios, [2.0**n for n in range(-8, 9) if ratios[0] <= 2.0**n <= ratios[1]]
        labels = [f"{tick:.2g}\N{MULTIPLICATION SIGN}" for tick in ticks]
    axes.axvspan(ends[0], HALF if panel.is_share else 1 - TIE, color=BAD, alpha=0.08, linewidth=0)

    across = axes.get_yaxis_transform()
    for line, (name, values) in enumerate(panel.groups.items()):
        for number, value in enumerate(sorted(values)):
            look = {"marker": "v", "color": BAD} if panel.is_loss(value) else {"color": GOOD}
            axes.scatter(value, line + (number % 3 - 1) * 0.09, s=16, linewidths=0, **look)
        axes.vlines(
            [statistics.geometric_mean(values), 1], line - 0.2, line + 0.2, INK, lw=[2, 0.6]
        )
        words = {"transform": across, "fontsize": 8}
        axes.text(0.01, line - 0.28, name, **words)
        colour = BAD if panel.is_loss(min(values)) else INK
        axes.text(1, line - 0.28, panel.spread(values), ha="right", color=colour, **words)

    axes.set_xticks(ticks, labels)
    axes.minorticks_off()
    axes.set(xlim=ends, ylim=(len(panel.groups) - 0.6, -0.6), yticks=[])
    axes.spines[["left", "right", "top"]].set_visible(False)
    axes.set_title(panel.title, loc="left", fontsize=11, fontweight="bold", pad=20)
    axes.annotate(panel.headline(), (0, 1), (0, 6), "axes fraction", "offset points")
    unraced = f". None of them ran {panel.unraced} more" * bool(panel.unraced)
    axes.set_xlabel(fill(panel.against + unraced, 48), fontsize=8)


def draw(device: str, panels: list[Panel], output: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update(STYLE)
    races = [panel for panel in panels if not panel.is_share]
    ratios = [value for panel in races for values in panel.groups.values() for value in values]
    ends = min(0.5, *ratios) / 1.1, max(2, *ratios) * 1.1
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    for axes, panel in zip(figure.subplots(1, len(panels)), panels, strict=True):
        draw_panel(axes, panel, ends)
    key = "Each mark is a case, and each thick line a geometric mean."
    losses = f"Triangles are over {TIE:.0%} behind a peer, or under half of the limit."
    figure.supxlabel(f"{device}. {key} {losses}", fontsize=8)
    figure.savefig(output, transparent=True, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--output", type=Path, required=True, help="an .svg or .png file")
    args = parser.parse_args()
    try:
        device, panels = read(args.folder)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    draw(device, panels, args.output)
    for panel in panels:
        print(f"{panel.title}: {panel.headline()}")


if __name__ == "__main__":
    main()
