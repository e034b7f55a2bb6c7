"""A short seeded run of libFuzzer on each reader. FUZZ_RUNS makes it longer."""

import io
import json
import os
import re
import subprocess

import numpy as np
import pytest

RUNS = int(os.environ.get("FUZZ_RUNS", "10000"))

DEPLOYMENT = """{"version": 1, "targets": ["sm_90a"], /* A comment. */
"cache": {"dir": "k", "read_only": ["/r"], "max_size": "2GiB"},
"attention": [{"dtype": ["bf16"], "head_dim": [64, "128"], "bias": "same", "sinks": true,
"mask_mod": "return a(key);", "mod_inputs": ["int32[:] a"],
"shapes": [{"q_len": 9, "heads": 4, "kv_heads": 2}]},], "tuning": "t"}"""
MODELS = """{"version": 1, "models": {"config": "m", "kv_dtype": "bf16", "layout": "paged",
"page_size": 16, "tensor_parallel": [2, 8], "tree_mask": true, "lse": true,
"caller": "transformers", "training": true, "heads": 8, "head_dim": [8, 16], "sinks": false}}"""


def deployments():
    return [DEPLOYMENT.encode(), MODELS.encode(), MODELS.encode("utf-16")]


def models():
    text = {"num_attention_heads": 8, "head_dim": 64, "layer_types": ["sliding_attention"]}
    files = [
        {"model_type": "gemma3", "dtype": "bfloat16", "text_config": text},
        {"model_type": "deepseek_v3", "kv_lora_rank": 512, "qk_rope_head_dim": 64},
        {
            "model_type": "mpt",
            "d_model": 64,
            "attn_config": {"attn_type": "grouped", "kv_n_heads": 2},
        },
        {"model_type": "falcon", "multi_query": False, "num_kv_heads": 71, "alibi": True},
    ]
    return [json.dumps(file).encode() for file in files]


def tunings():
    choice = {
        "target": "sm_90a",
        "attention": {"dtype": "bf16", "head_dim": 64, "mask": "window", "layout": "paged"},
        "shape": {"batch": 2, "q_len": 1, "kv_len": 900, "heads": 8, "window": 64, "page_size": 8},
        "plan": "hopper-64x64-q2-kv4-split",
    }
    other = choice | {"target": "gfx942", "gpu": "MI300", "speedup": 1.05}
    return [json.dumps({"version": 1, "choices": [choice, other]}).encode()]


def entries():
    header = dict.fromkeys(["key", "variant", "name", "target", "compiler"], "x")
    return [
        json.dumps(header | {"least_driver": 13000}).encode() + b"\ncubin",
        b"attnjit kernel 3\n",
    ]


def arrays():
    for dtype in ("<f2", ">f8", "<i8", "?"):
        file = io.BytesIO()
        np.save(file, np.ones((2, 1, 3), dtype, order="F"))
        yield file.getvalue()


SEEDS = {
    "deployment": deployments,
    "model": models,
    "tuning": tunings,
    "entry": entries,
    "npy": arrays,
}


@pytest.mark.parametrize("reader", SEEDS)
def test_a_reader_survives_fuzzing(build, tmp_path, reader):
    fuzzer = build / "tests/fuzz/readers"
    if not fuzzer.exists():
        pytest.skip("no Clang with libFuzzer")
    for index, seed in enumerate(SEEDS[reader]()):
        (tmp_path / str(index)).write_bytes(seed)
    result = subprocess.run(
        [fuzzer, "-seed=1", f"-runs={RUNS}", "-max_len=1024", "-timeout=30", tmp_path],
        cwd=tmp_path,
        # The leak check needs ptrace, which containers may forbid.
        env=os.environ | {"FUZZ_READER": reader, "ASAN_OPTIONS": "detect_leaks=0"},
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    assert result.returncode == 0, result.stderr[-5000:]
    coverage = [int(count) for count in re.findall(r"cov: (\d+)", result.stderr)]
    assert coverage[-1] > coverage[0]
