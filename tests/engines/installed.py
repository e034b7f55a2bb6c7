"""Makes an engine importable, and lets it find this build as it would find the wheel."""

import atexit
import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import tomllib

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("ATTNJIT_BUILD", ROOT / "build"))


def require_engine(name):
    """Skips where there is none. `tools/dev test` installs each one in build/engines."""
    own_helpers = Path(__file__).with_name(name)
    sys.path += [str(own_helpers), str(BUILD / "engines" / name), _entry_points()]
    if not any(importlib.metadata.distributions(name=name)):
        pytest.skip(f"no {name}", allow_module_level=True)


def warm(folder, caller):
    """From here on, the engine has the kernels of the model in `folder`, and no others."""
    deployment = folder / "deploy.json"
    entry = {"config": "config.json", "caller": caller}
    settings = {"version": 1, "cache": {"dir": "kernels"}, "compile": "forbid", "models": [entry]}
    deployment.write_text(json.dumps(settings))
    os.environ.pop("ATTNJIT_CACHE_DIR", None)
    subprocess.run([BUILD / "attnjit", "warm", deployment], check=True)
    os.environ["ATTNJIT_CONFIG"] = str(deployment)


def _entry_points():
    """A folder with the record of them that pip would write."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    record = Path(folder, "attnjit-0.dist-info")
    record.mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: attnjit\nVersion: 0\n")
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    lines = []
    for group, points in groups.items():
        lines += [f"[{group}]", *(f"{name} = {value}" for name, value in points.items())]
    (record / "entry_points.txt").write_text("\n".join(lines))
    return folder
