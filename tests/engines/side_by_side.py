"""Runs whole engines side by side, since each spends most of its time starting."""

import contextlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


@contextlib.contextmanager
def side_by_side(engine, cases, tmp_path_factory):
    """Starts the engine's script on each case, and gives a function from a case to its result."""
    script = Path(__file__).with_name(engine) / f"{engine}_generate.py"

    def run(folder, environment=(), **case):
        with (folder / "log").open("w") as log:
            subprocess.run(
                [sys.executable, script, folder, json.dumps(case)],
                env=os.environ | {"PYTHONPATH": ":".join(sys.path)} | dict(environment),
                stdout=log,
                stderr=log,
                timeout=500,
                check=False,
            )
        assert (folder / "result.json").exists(), (folder / "log").read_text()[-4000:]
        return json.loads((folder / "result.json").read_text())

    distinct = {json.dumps(case): case for case in cases}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        runs = {
            key: pool.submit(run, tmp_path_factory.mktemp(engine), **case)
            for key, case in distinct.items()
        }
        yield lambda case: runs[json.dumps(case)].result()
