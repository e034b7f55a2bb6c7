"""What a race found, as JSON and as Markdown."""

from __future__ import annotations

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

OURS = "attnjit"
IN_ANY_ORDER = "attnjit, not deterministic"
PEERS = {
    "cudnn": "cuDNN",
    "flash2": "FlashAttention 2",
    "flash4": "FlashAttention 4",
    "flashinfer": "FlashInfer",
}
TORCH_BACKENDS = {  # With their names in SDPBackend.
    "cuDNN": "CUDNN_ATTENTION",
    "FlashAttention 2": "FLASH_ATTENTION",
    "memory-efficient": "EFFICIENT_ATTENTION",
    "math": "MATH",
}
FASTEST = "the fastest peer"
AGREEMENT = 2e-2  # Relative distance. bf16 rounding alone gives about a tenth of it.


@dataclass(frozen=True)
class Entry:
    """One way to call one library. It has either a rate or a reason for its absence."""

    library: str
    way: str
    rate: float | None = None
    distance: float | None = None  # From attnjit's result. None also stands for NaN.
    absent: str = ""

    @property
    def differs(self) -> bool:
        return self.rate is not None and (self.distance is None or self.distance > AGREEMENT)


@dataclass(frozen=True)
class Row:
    suite: str
    case: str
    unit: str
    entries: list[Entry]

    @property
    def rates(self) -> dict[str, float]:
        """Each library's best, among its ways that gave the right result."""
        best: dict[str, float] = {}
        for entry in self.entries:
            if entry.rate is not None and not entry.differs:
                best[entry.library] = max(entry.rate, best.get(entry.library, 0))
        return best

    @property
    def failed(self) -> bool:
        ours_absent = any(e.absent for e in self.entries if e.library in (OURS, IN_ANY_ORDER))
        return ours_absent or any(entry.differs for entry in self.entries)

    def lead(self, over: str) -> float | None:
        rates = self.rates
        rivals = rates.keys() - {OURS, IN_ANY_ORDER} if over == FASTEST else [over]
        theirs = [rates[name] for name in rivals if name in rates]
        return rates[OURS] / max(theirs) if theirs and OURS in rates else None


@dataclass
class Results:
    dtype: str
    scores: str
    deterministic: bool
    device: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @staticmethod
    def load(path: Path) -> Results:
        saved = json.loads(path.read_text())
        rows = [
            Row(**row | {"entries": [Entry(**entry) for entry in row["entries"]]})
            for row in saved["rows"]
        ]
        return Results(**saved | {"rows": rows})


@dataclass(frozen=True)
class TimedStep:
    """One of random_batches.py."""

    model: str
    description: str
    seconds: float
    least_seconds: float


@dataclass
class Batches:
    device: str
    seed: int
    steps: list[TimedStep] = field(default_factory=list)

    def shares(self) -> dict[str, list[float]]:
        """Of the card's limit, by model."""
        shares: dict[str, list[float]] = {}
        for step in sorted(self.steps, key=lambda step: step.model):
            shares.setdefault(step.model, []).append(step.least_seconds / step.seconds)
        return shares

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @staticmethod
    def load(path: Path) -> Batches:
        saved = json.loads(path.read_text())
        return Batches(**saved | {"steps": [TimedStep(**step) for step in saved["steps"]]})


def leads(rows: list[Row], over: str) -> list[tuple[float, Row]]:
    """From the worst to the best, of the rows that both ran."""
    found = [(lead, row) for row in rows if (lead := row.lead(over)) is not None]
    return sorted(found, key=lambda pair: pair[0])


def table_head(libraries: list[str]) -> str:
    names = ["Case", *libraries, f"Over {FASTEST}"]
    return f"| {' | '.join(names)} |\n|{'---|' * len(names)}"


def table_row(row: Row, libraries: list[str]) -> str:
    cells = {entry.library: "differs" for entry in row.entries if entry.differs}
    cells |= {library: f"{rate:.0f}" for library, rate in row.rates.items()}
    lead = row.lead(FASTEST)
    last = "-" if lead is None else f"{lead:.2f}"
    return f"| {' | '.join([row.case, *(cells.get(name, '-') for name in libraries), last])} |"


def summary(rows: list[Row], libraries: list[str]) -> list[str]:
    lines = []
    for over in [*(name for name in libraries if name != OURS), FASTEST]:
        if found := leads(rows, over):
            mean = statistics.geometric_mean(lead for lead, _ in found)
            worst = f"worst {found[0][0]:.2f} ({found[0][1].case})"
            lines.append(f"Over {over}: geometric mean {mean:.2f}, {worst}, {len(found)} cases")

    notes: dict[str, list[str]] = {}
    for row in rows:
        for entry in row.entries:
            name = f"{entry.library} ({entry.way})" if entry.way else entry.library
            if entry.absent:
                notes.setdefault(f"{name} is absent: {entry.absent}", []).append(row.case)
            elif entry.differs:
                by = "NaN" if entry.distance is None else f"{entry.distance:.1%}"
                notes.setdefault(f"{name} differs from attnjit by {by}", []).append(row.case)
    for note, cases in notes.items():
        lines.append(f"{note} [{'every case' if len(cases) == len(rows) else ', '.join(cases)}]")
    return lines
