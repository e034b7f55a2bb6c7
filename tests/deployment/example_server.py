"""Warms the deployment of examples/server, and then runs that program with no compiler."""

import json
import shutil
import subprocess


def check_server(cli, root, build, tmp_path, target, sizes=(), emulate=None):
    folder = shutil.copytree(root / "examples/server", tmp_path / "server")
    deployment = folder / "deploy.json"
    deployment.write_text(json.dumps(json.loads(deployment.read_text()) | {"targets": [target]}))
    cli("warm", deployment, emulate=emulate)

    emulator = [build / "tests/emulated/emulate", emulate] if emulate else []
    program = build / "tests/example_server/example_server"
    command = [*emulator, "env", "ATTNJIT_NVRTC=/nowhere", program, deployment, *map(str, sizes)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    report = dict(line.split(": ") for line in result.stdout.splitlines())
    assert min(int(report["decode steps"]), int(report["mixed steps"])) > 1
    assert int(report["compiles"]) == 0
    assert 0 < float(report["worst relative error"]) < 0.015
