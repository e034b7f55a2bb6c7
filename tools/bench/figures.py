#!/usr/bin/env python3
"""Runs the benchmarks behind the manual's speeds and the README's chart, one after the other.

Each leaves NAME.txt in the folder, and some NAME.json. One that fails or runs out of time leaves
NAME.unfinished.txt instead, and the rest go on. A later run on that folder skips what has finished,
so take a new folder after changing the code.

A rehearsal comes first. It runs most of them side by side and ignores their times, so that their
kernels are compiled on all cores.
"""

from __future__ import annotations

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

BENCH = Path(__file__).resolve().parent
BUILD = BENCH.parents[1] / "build"
TIMED_OUT = 124  # The exit status of `timeout`.

_COMPARE = 'run compare.py --json "$JSON"'
_LATENCY = "attnjit bench --mask causal --q-len 128 --batch 1 --latency --rounds 51"
# Shell lines, in which `run` is this Python. The chart needs the first six.
REHEARSED = {
    "prefill": f"{_COMPARE} --prefill",
    "variants": f"{_COMPARE} --variants",
    "decode": f"{_COMPARE} --decode",
    "backward": f"{_COMPARE} --backward",
    "batches": 'run random_batches.py --json "$JSON"',
    "models": 'run model_calls.py --json "$JSON"',
    "paged": f"{_COMPARE} --paged",
    "serving": "run serving.py",
    "fp8-prefill": "run fp8_prefill.py",
    "quantize": "run quantize.py",
    "8-bit": "run eight_bit.py",
    "block-masks": "run block_masks.py",
    "sparse": "run sparse.py",
    "key-lists": "run key_lists.py",
    "fp16": f"{_COMPARE} --prefill --decode --dtype float16 --peers cudnn",
    "warp": f"ATTNJIT_FAMILY=warp {_COMPARE} --prefill --decode --backward --peers flash2",
}
# The rest have few kernels of their own, or time the compiler, or fill the machine by themselves.
BENCHMARKS = REHEARSED | {
    "deterministic": f"{_COMPARE} --backward --deterministic --peers cudnn",
    "uneven": f"{_COMPARE} --uneven",
    "peaked": f"{_COMPARE} --scores peaked --match 1k 4k llama siglip bert",
    "rising": f"{_COMPARE} --scores rising --match 4k --peers cudnn",
    "host-time": "run host_time.py",
    "first-call": f'export ATTNJIT_CACHE_DIR="$EMPTY" CUDA_CACHE_DISABLE=1; {_LATENCY}; {_LATENCY}',
    "compile-time": "run compile_time.py",
    "warm": "run cache.py",
    "whole-models": "run activated_models.py",
    "flex": "run flex.py",
    "vllm": "run vllm_serving.py",
}


@contextmanager
def started(name: str, stem: Path, limit: int) -> Iterator[subprocess.Popen[bytes]]:
    """It writes `stem` with .txt and .json. `timeout` ends its children along with it."""
    script = f'run() {{ "$PYTHON" -u "$@"; }}; {BENCHMARKS[name]}'
    with tempfile.TemporaryDirectory() as empty, Path(f"{stem}.txt").open("w") as output:
        variables = os.environ | {"PYTHON": sys.executable, "JSON": f"{stem}.json", "EMPTY": empty}
        for key, first in (("PATH", BUILD), ("PYTHONPATH", BUILD / "python")):
            variables[key] = os.pathsep.join(filter(None, [str(first), os.environ.get(key)]))
        command = ["timeout", "--kill-after=10", str(limit), "bash", "-ec", script]
        with subprocess.Popen(
            command, cwd=BENCH, env=variables, stdout=output, stderr=subprocess.STDOUT
        ) as process:
            try:
                yield process
            finally:
                process.terminate()


def rehearse(names: list[str], folder: Path, limit: int) -> None:
    stage = folder / "rehearsal"
    names = [name for name in names if name in REHEARSED and not (stage / f"{name}.txt").exists()]
    if limit and len(names) > 1:
        print(f"Rehearsing {len(names)} side by side, for up to {limit} s", flush=True)
        stage.mkdir(exist_ok=True)
        with ExitStack() as stack:
            for process in [stack.enter_context(started(x, stage / x, limit)) for x in names]:
                process.wait()


def finishes(name: str, folder: Path, limit: int) -> bool:
    began = time.monotonic()
    with started(name, folder / f"{name}.unfinished", limit) as process:
        status = process.wait()
    if status == 0:
        for file in sorted(folder.glob(f"{name}.unfinished.*")):  # The .txt marks it, so is last.
            file.replace(folder / f"{name}{file.suffix}")
    outcome = {0: "finished", TIMED_OUT: "ran out of time"}.get(status, f"failed with {status}")
    print(f"{name} {outcome} after {time.monotonic() - began:.0f} s", flush=True)
    return status == 0


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all: {', '.join(BENCHMARKS)}")
    parser.add_argument("--folder", type=Path, default=BUILD / "figures", help="build/figures")
    parser.add_argument("--limit", type=int, default=600, help="seconds for each: 600")
    parser.add_argument("--rehearsal", type=int, default=90, help="seconds, or 0 for none: 90")
    args = parser.parse_args(words)
    if unknown := [name for name in args.names if name not in BENCHMARKS]:
        parser.error(f"{unknown[0]} is no benchmark: use some of {', '.join(BENCHMARKS)}")
    if args.limit < 1 or args.rehearsal < 0:
        parser.error("use a --limit of 1 or more, and a --rehearsal of 0 or more")
    folder = args.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)

    names = dict.fromkeys(args.names or BENCHMARKS)
    left = [name for name in names if not (folder / f"{name}.txt").exists()]
    # One that failed before goes last, or it could use up every run's time.
    left.sort(key=lambda name: (folder / f"{name}.unfinished.txt").exists())
    print(f"{len(left)} of {len(names)} are left to run, into {folder}", flush=True)
    rehearse(left, folder, args.rehearsal)
    if failed := [name for name in left if not finishes(name, folder, args.limit)]:
        raise SystemExit(f"unfinished: {' '.join(failed)}; each NAME.unfinished.txt says why")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that no benchmark outlives it.
    main()
