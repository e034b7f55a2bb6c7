#!/usr/bin/env python3
"""Times `attnjit warm`: cold on 1 to all cores, and again on a small and a large cache. No GPU."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

# With the kernels that they share, these come to a few hundred.
ENTRIES = [
    {"dtype": ["bf16", "fp16"], "head_dim": [80, 128, 192, 256], "mask": ["none", "causal"]},
    {
        "dtype": "bf16",
        "head_dim": [80, 128, 192, 256],
        "mask": ["none", "causal"],
        "layout": "paged",
    },
    {"dtype": "fp32", "head_dim": [16, 32, 48, 64, 80, 96, 112, 128, 192, 256, 512]},
]


def warm(cli: Path, config: Path, cache: Path, jobs: int) -> tuple[float, dict[str, int]]:
    command = [str(cli), "warm", str(config), "--cache-dir", str(cache), f"-j{jobs}", "--json"]
    start = time.perf_counter()
    output = subprocess.run(command, capture_output=True, check=True).stdout
    return time.perf_counter() - start, json.loads(output)


def fill(cache: Path, entries: int) -> None:
    """A look-up never opens another kernel's entry, so copies under other keys will do."""
    present = list(cache.glob("*/*.kernel"))
    for number in range(entries - len(present)):
        folder = cache / f"{number:032x}"
        folder.mkdir()
        os.link(present[number % len(present)], folder / present[0].name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cli", type=Path, default=Path(__file__).parents[2] / "build/attnjit")
    cli = parser.parse_args().cli
    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder:
        config, small, large = (Path(folder, name) for name in ("deploy.json", "small", "large"))
        config.write_text(json.dumps({"version": 1, "targets": "sm_90a", "attention": ENTRIES}))
        for jobs in sorted({1, max(cores // 4, 1), cores}):
            shutil.rmtree(small, ignore_errors=True)
            seconds, report = warm(cli, config, small, jobs)
            print(f"cold, {report['compiled']} kernels, -j {jobs}: {seconds:.1f} s", flush=True)

        shutil.copytree(small, large)
        fill(large, 10_000)
        rounds = [[warm(cli, config, cache, 1)[0] for cache in (small, large)] for _ in range(21)]
        for cache, times in zip((small, large), zip(*rounds, strict=True), strict=True):
            entries = len(list(cache.iterdir()))
            print(f"again, among {entries} entries, -j 1: {statistics.median(times) * 1e3:.0f} ms")


if __name__ == "__main__":
    main()
