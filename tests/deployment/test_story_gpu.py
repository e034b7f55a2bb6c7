"""Warm with the GPU hidden, then serve with the compiler hidden, on the real driver."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

LLAMA = "--heads 4 --kv-heads 1 --head-dim 128 --mask causal"
GEMMA = "--heads 2 --kv-heads 1 --head-dim 256 --mask causal --softcap 50"
STEPS = [
    "--batch 1 --q-len 1500",
    "--batch 2 --q-len 300 --kv-len 5000 --layout ragged",
    "--batch 3 --q-len 1 --kv-len 9000 --layout paged --append 1",
]
CALLS = [
    f"{layer} {step}" for layer in (LLAMA, GEMMA, f"{GEMMA} --window 4095 0") for step in STEPS
]
PREPARE = "import attnjit, json; attnjit.prepare(0); print(json.dumps(attnjit.stats()))"


def test_llama_and_gemma_run_with_no_compiler(cli, root, tmp_path, snapshot, monkeypatch):
    gpus = cli("doctor", "--json").json["gpus"]
    if not gpus:
        pytest.skip("no GPU")
    built = shutil.copytree(root / "examples/models", tmp_path / "built")
    target = ["--target", gpus[0]["target"]]
    warmed = cli("warm", built / "deploy.json", *target, "--json", CUDA_VISIBLE_DEVICES="").json
    image = built.rename(tmp_path / "image")
    before = snapshot(image)

    monkeypatch.setenv("ATTNJIT_CONFIG", str(image / "deploy.json"))
    monkeypatch.setenv("ATTNJIT_NVRTC", "/nowhere")
    with ThreadPoolExecutor(8) as ranks:
        for result in ranks.map(lambda call: cli("run", *call.split(), "--check", "--json"), CALLS):
            assert (result.json["compiles"], result.json["check"]["passed"]) == (0, True)
    stats = json.loads(subprocess.check_output([sys.executable, "-c", PREPARE]))
    assert (stats["compiles"], stats["disk_hits"]) == (0, warmed["kernels"])
    assert snapshot(image) == before
