import json
import os
import subprocess

import pytest


class Rank:
    """A running process of rank.cpp. Unless told otherwise it needs one small kernel."""

    def __init__(self, build, job, variables=None, prefix=(), **popen):
        job = {"gpu": 1, "layers": [{"head_dim": 7}]} | job
        self.process = subprocess.Popen(
            [*prefix, build / "tests/rank", json.dumps(job)],
            env=os.environ | {name: str(value) for name, value in (variables or {}).items()},
            text=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
            **popen,
        )

    def release(self):
        self.process.stdin.write("\n")
        self.process.stdin.flush()

    def finish(self, code=0):
        """Returns its report, with `warnings` about the cache; or after a failure, its errors."""
        out, errors = self.process.communicate(timeout=300)
        assert self.process.returncode == code, out + errors
        if code != 0:
            return errors
        warnings = [line for line in errors.splitlines() if "slow kernel" not in line]
        return json.loads(out) | {"warnings": warnings}


@pytest.fixture
def start(build):
    started = []

    def start(variables=None, prefix=(), popen=None, **job):
        started.append(Rank(build, job, variables, prefix, **(popen or {})))
        return started[-1]

    yield start
    for rank in started:
        rank.process.kill()
        rank.process.wait()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ATTNJIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def snapshot():
    """All that a write under a folder would change."""

    def of(folder):
        paths = [folder, *folder.rglob("*")]
        return {path: (path.stat().st_mtime_ns, path.stat().st_ctime_ns) for path in paths}

    return of


@pytest.fixture
def with_mount():
    """A command prefix that first mounts something for the command alone; None if it cannot."""

    def prefix(*arguments):
        script = f'mount {" ".join(map(str, arguments))} && exec "$@"'
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
        works = subprocess.run([*command, "true"], capture_output=True, check=False).returncode == 0
        return command if works else None

    return prefix
