#!/usr/bin/env python3
"""Races scaled_dot_product_attention against each of PyTorch's backends, on real models' calls.

Run it as: PYTHONPATH=build/python tools/bench/model_calls.py
All get the same arguments, and run in CUDA graphs, so the host's time does not count. A training
call is both passes. It exits 1 if attnjit fails, if its output or a gradient differs from a
backend's, or if no backend takes a call.
"""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from call_cases import AREAS, Call
from isolation import isolated
from results import FASTEST, OURS, TORCH_BACKENDS, Results, Row, summary

HEAD = (
    "| Call | attnjit, us | PyTorch's fastest backend | Its time, us | Speed over it |\n"
    "|---|---|---|---|---|"
)


def work(
    job: tuple[str, Call] | None, barred: dict[Any, str], announce: Callable[[Any], None]
) -> Any:
    """A call's row, or for None the card and the versions. Only this process pays for torch."""
    import torch

    from measure import versions
    from measure_call import measure_call

    if not torch.cuda.is_available():
        raise SystemExit("the benchmark needs a GPU")
    if job is None:
        return torch.cuda.get_device_name(), versions()
    warnings.simplefilter("ignore")  # torch explains at length why a backend lacks a call.
    return measure_call(*job, barred, announce)


def counts(row: Row) -> bool:
    """With no backend beside it, attnjit's result is unchecked."""
    return not row.failed and row.lead(FASTEST) is not None


def table_row(row: Row) -> str:
    if not counts(row):
        return f"| {row.case} | FAILED | | | |"
    rates = row.rates
    ours = rates.pop(OURS)
    fastest = max(rates, key=rates.__getitem__)
    times = f"{1e6 / ours:.1f} | {fastest} | {1e6 / rates[fastest]:.1f}"
    return f"| {row.case} | {times} | {row.lead(FASTEST):.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", nargs="+", default=[""], help="only calls with such names")
    parser.add_argument("--json", type=Path, metavar="FILE", help="written again after each call")
    args = parser.parse_args()
    jobs = [(area, call) for area, calls in AREAS.items() for call in calls]
    for text in args.match:
        if not any(text in call.name for _, call in jobs):
            parser.error(f"no call matches {text}; call_cases.py has their names")
    jobs = [job for job in jobs if any(text in job[1].name for text in args.match)]

    results = Results("each model's dtype", "normal", deterministic=False)
    if args.json:
        results.save(args.json)  # A bad path should fail before the race.
    answers = isolated(work, [None, *jobs])
    results.device, results.versions = next(answers)
    print(f"{results.device}, torch {results.versions['torch']}\n\n{HEAD}")
    for row in answers:
        print(table_row(row), flush=True)
        results.rows.append(row)
        if args.json:
            results.save(args.json)
    print("", *(f"- {line}" for line in summary(results.rows, [*TORCH_BACKENDS])), sep="\n")
    if failed := [row.case for row in results.rows if not counts(row)]:
        raise SystemExit(f"attnjit failed, differs or is unchecked in {'; '.join(failed)}")


if __name__ == "__main__":
    main()
