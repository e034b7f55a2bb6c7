#!/usr/bin/env python3
"""Times attnjit against cuDNN, FlashAttention 2 and 4, and FlashInfer.

Run it as: PYTHONPATH=build/python tools/bench/compare.py
It prints Markdown tables of TFLOP/s, or of GB/s for decode, and exits 1 if attnjit fails or its
result differs from a peer's. PyTorch brings FlashAttention 2, and cuDNN for the plain cases. The
rest need nvidia-cudnn-frontend, flash-attn-4 and flashinfer-python, and are dashes without them.
"""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from cases import SUITES, Case, Suite, select
from isolation import isolated
from results import IN_ANY_ORDER, OURS, PEERS, Results, summary, table_head, table_row

SUITE_HELP = {
    "prefill": "the default",
    "variants": "sliding windows, softcap and ALiBi",
    "decode": "one query for each sequence",
    "paged": "prefill and decode on shuffled pages",
    "uneven": "prefill and decode at lengths that no tile divides",
    "backward": "the backward pass alone",
}


def work(
    settings: Results,
    libraries: list[str],
    job: tuple[Suite, Case] | None,
    barred: dict[Any, str],
    announce: Callable[[Any], None],
) -> Any:
    """A case's row, or for None the card and the versions. Only this process pays for torch."""
    import torch

    from measure import measure, versions

    if not torch.cuda.is_available():
        raise SystemExit("the benchmark needs a GPU")
    if job is None:
        return torch.cuda.get_device_name(), versions()
    warnings.simplefilter("ignore")  # torch explains at length why a peer lacks a case.
    return measure(*job, settings, libraries, barred, announce)


def parse(words: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    group = parser.add_argument_group("suites, of which several may be given")
    for flag in SUITES:
        group.add_argument(f"--{flag}", action="store_true", help=SUITE_HELP[flag])
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    parser.add_argument("--match", **several, help="only cases whose name contains one of these")
    parser.add_argument("--peers", **several, choices=list(PEERS), help="by default all")
    parser.add_argument("--dtype", choices=["bfloat16", "float16"], default="bfloat16")
    parser.add_argument(
        "--scores",
        choices=["normal", "peaked", "rising"],
        default="normal",
        help="peaked scores have a deviation of 8, and rising ones gain 8 every 64 keys",
    )
    parser.add_argument("--deterministic", action="store_true", help="with --backward, for attnjit")
    parser.add_argument("--json", type=Path, metavar="FILE", help="written again after each case")
    args = parser.parse_args(words)

    flags = [flag for flag in SUITES if getattr(args, flag)] or ["prefill"]
    if args.deterministic and flags != ["backward"]:
        parser.error("--deterministic needs --backward alone, since the forward pass always is")
    if args.backward and args.scores == "rising":
        parser.error("--backward cannot take rising scores, whose dQ is lost in rounding")
    try:
        args.suites = select(flags, args.match)
    except ValueError as error:
        parser.error(str(error))
    return args


def main() -> None:
    args = parse()
    libraries = [OURS, *(name for key, name in PEERS.items() if key in (args.peers or PEERS))]
    if args.deterministic:
        libraries.append(IN_ANY_ORDER)
    results = Results(args.dtype, args.scores, args.deterministic)
    if args.json:
        results.save(args.json)  # A bad path should fail before the race.
    jobs = [(suite, case) for suite in args.suites for case in suite.cases]
    answers = isolated(partial(work, results, libraries), [None, *jobs])
    results.device, results.versions = next(answers)
    versions = ", ".join(f"{name} {version}" for name, version in results.versions.items())
    print(f"{results.device}, {args.dtype}, {args.scores} scores, {versions}")

    for row, (suite, case) in zip(answers, jobs, strict=True):
        if case == suite.cases[0]:
            print(f"\n{suite.name}, in {suite.unit}\n\n{table_head(libraries)}")
        print(table_row(row, libraries), flush=True)
        results.rows.append(row)
        if args.json:
            results.save(args.json)
        if case == suite.cases[-1]:
            lines = summary(results.rows[-len(suite.cases) :], libraries)
            print("", *(f"- {line}" for line in lines), sep="\n", flush=True)
    if failed := [row.case for row in results.rows if row.failed]:
        raise SystemExit(f"attnjit failed, or differs from a peer, in {', '.join(failed)}")


if __name__ == "__main__":
    main()
