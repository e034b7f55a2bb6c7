import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from pages import blocks, needs_gpu


class Reader:
    """A shell in a folder that has the files which the examples take for granted.

    Commands that need no GPU get the instant compiler, since warming a model takes half a minute.
    """

    def __init__(self, folder, root, build):
        self.folder = folder
        self.variables = os.environ | {"PATH": f"{build}:{os.environ['PATH']}"}
        self.variables["XDG_CACHE_HOME"] = str(folder / "xdg")
        compiler = str(build / "tests/docs/libamd_comgr.so")
        self.instant = {"ATTNJIT_NVRTC": compiler, "ATTNJIT_HIPRTC": compiler}

        (folder / "build").symlink_to(build)
        shutil.copytree(root / "examples", folder / "examples")
        shutil.copytree(root / "examples/models/llama", folder / "llama")
        (folder / "deploy.json").write_text(blocks("json", '"models"')[0].text)
        (folder / "tuning.json").write_text(blocks("json", '"choices"')[0].text)
        random = np.random.default_rng(0)
        for name in "qkv":
            np.save(folder / name, random.standard_normal((1, 200, 2, 128), np.float32))
        # The prefill and the decode of a Llama, on the stand-in driver.
        job = {"layers": [{"head_dim": 128, "causal": True}]}
        self.serve_with(build / "tests/rank", json.dumps(job))

    def serve_with(self, *command):
        server = self.folder / "server"
        server.write_text(f"#!/bin/sh\nexec {shlex.join(map(str, command))}\n")
        server.chmod(0o755)

    def run(self, *command, code=0, instant=True, **variables):
        result = subprocess.run(
            command,
            cwd=self.folder,
            env=self.variables | (self.instant if instant else {}) | variables,
            capture_output=True,
            text=True,
            check=False,
        )
        assert result.returncode == code, f"{command}\n{result.stdout}{result.stderr}"
        return result

    def json(self, *arguments, **options):
        return json.loads(self.run("attnjit", *arguments, "--json", **options).stdout)

    def enter(self, words, **options):
        """Does what the shell would with a line, which may run only this project's programs."""
        if words[0] == "export":
            self.variables |= dict(word.split("=", 1) for word in words[1:])
            return None
        program = next(word for word in words if "=" not in word)
        known = re.fullmatch(r"attnjit|build/.*|\./server", program)
        assert known, f"teach the Reader about {program}, or give the reason in NOT_RUN"
        assert not {"|", ">", "<", "&&", ";"} & set(words), "write one plain command a line"
        return self.run("env", *words, **{"instant": not needs_gpu(words)} | options)


@pytest.fixture
def new_reader(own_cache, tmp_path, root, build):  # noqa: ARG001 (it must come after own_cache)
    return lambda: Reader(Path(tempfile.mkdtemp(dir=tmp_path)), root, build)


@pytest.fixture
def reader(new_reader):
    return new_reader()
