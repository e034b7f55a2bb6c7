#!/usr/bin/env python3
"""Times the cold compile of each forward kernel that the prefill and decode cases take. No GPU.

A time is that of a whole `attnjit emit binary` process, which compiles one kernel on one thread and
reads no cache. So it includes starting, and loading NVRTC.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import time
from pathlib import Path

from cases import DECODE, PREFILL, Case


def call_flags(case: Case) -> list[str]:
    sizes = ("batch", "q_len", "kv_len", "heads", "kv_heads", "head_dim", "v_head_dim")
    flags = [f"--{size.replace('_', '-')}={getattr(case, size)}" for size in sizes]
    return [*flags, f"--mask={'causal' if case.causal else 'none'}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cli", type=Path, default=Path(__file__).parents[2] / "build/attnjit")
    parser.add_argument("--target", default="sm_90a")
    args = parser.parse_args()
    environment = os.environ | {"CUDA_CACHE_DISABLE": "1"}  # NVRTC's own, which the driver keeps.

    def run(case: Case, *words: str) -> str:
        command = [str(args.cli), *words, f"--target={args.target}", *call_flags(case)]
        result = subprocess.run(command, capture_output=True, text=True, env=environment)
        if result.returncode:
            raise SystemExit(f"{case.name}: {result.stderr or result.stdout}")
        return result.stdout

    kernels: dict[str, tuple[str, Case]] = {}
    for case in [*PREFILL, *DECODE]:
        explained = json.loads(run(case, "explain", "--json"))
        kernels.setdefault(explained["cache_key"], (explained["kernel"], case))

    print("| Kernel | First case | Seconds |\n|---|---|---|")
    times = []
    for name, case in kernels.values():
        start = time.perf_counter()
        run(case, "emit", "binary", f"--output={os.devnull}")
        times.append(time.perf_counter() - start)
        print(f"| {name} | {case.name} | {times[-1]:.2f} |", flush=True)
    print(
        f"\nMedian {statistics.median(times):.2f} s, most {max(times):.2f} s, {len(times)} kernels"
    )


if __name__ == "__main__":
    main()
