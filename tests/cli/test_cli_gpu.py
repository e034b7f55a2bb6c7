"""The CLI verbs that run kernels."""

import json

import numpy as np
import pytest


@pytest.fixture(autouse=True, scope="module")
def gpu(cli):
    if not cli("doctor", "--json").json["can_run"]:
        pytest.skip("no GPU")


def test_run_checks_random_data(cli):
    call = ["--q-len", 100, "--kv-len", 300, "--heads", 4, "--kv-heads", 1, "--mask", "causal"]
    check = cli("run", *call, "--check", "--json").json["check"]
    assert check["passed"]
    assert check["rows_checked"] == check["rows"] == 800


@pytest.mark.parametrize(
    "flags",
    [
        "--layout ragged --window 99 0 --softcap 9 --alibi --sinks --bias",
        "--layout paged --window 99 0 --softcap 9 --alibi --sinks --bias",
        "--key-indices 50 --key-counts --extra-key-indices 9 --sinks",
        "--key-indices 5 --key-block-size 16 --last-keys --layout paged --kv-heads 2",
        "--layout paged --compressed-table --kv-lens 400 95 --append 90 --rotary-dim 64",
        "--layout paged --window 20 0 --bidirectional-ranges 300 350 360 500 --ranges-in-window",
        "--out-dtype fp32 --float-descales",
        "--q-lens 7 90 --tree-mask --bit-mask --bool-mask --block-mask 32 64",
        "--head-dim 576 --v-head-dim 512 --v-in-k --kv-heads 1",
        "--kv-dtype int8 --layout paged --append 90 --rotary-dim 64",
        "--dtype int8 --v-dtype bf16 --out-dtype int8 --descale-blocks 32 64 --bias",
    ],
)
def test_run_checks_features(cli, flags):
    report = cli("run", "--q-len", 90, "--kv-len", 400, *flags.split(), "--check", "--json").json
    assert report["check"]["passed"]


def test_run_saves_the_scores_of_mods_and_merge_joins_results(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("kept.npy", np.arange(9) % 2 == 0)
    call = ["--batch", 1, "--heads", 1, "--q-len", 9, "--dtype", "fp32"]
    call += ["--score-mod", "return step * key;", "--mod-input", "step=0.5"]
    call += ["--mask-mod", "return kept(key);", "--mod-input", "kept=kept.npy"]
    cli("run", *call, "--scores", "s.npy", "--out", "out.npy", "--lse", "lse.npy")
    expected = np.where(np.load("kept.npy"), np.arange(9) / 2, -np.inf)
    assert np.allclose(np.load("s.npy"), expected)

    cli("merge", *["--part", "out.npy", "lse.npy"] * 2, "--out", "both.npy", "--lse", "l.npy")
    assert np.allclose(np.load("both.npy"), np.load("out.npy"))
    assert np.allclose(np.load("l.npy"), np.load("lse.npy") + np.log(2))


def test_run_on_files_matches_numpy(cli, tmp_path):
    random = np.random.default_rng(0)
    q, k, v = (random.standard_normal((2, n, 3, 64)).astype(np.float16) for n in (50, 70, 70))
    flags = []
    for name, array in {"q": q, "k": np.asfortranarray(k), "v": v.astype(">f2")}.items():
        np.save(tmp_path / name, array)
        flags += [f"--{name}", tmp_path / f"{name}.npy"]
    cli("run", *flags, "--out", tmp_path / "out.npy", "--lse", tmp_path / "lse.npy")

    weights = np.exp(np.einsum("bihd,bjhd->bhij", q.astype(float), k.astype(float)) / 8)
    expected = np.einsum("bhij,bjhd->bihd", weights / weights.sum(-1, keepdims=True), v)
    assert np.abs(np.load(tmp_path / "out.npy") - expected).max() < 2e-3
    assert np.abs(np.load(tmp_path / "lse.npy") - np.log(weights.sum(-1))).max() < 1e-4


def test_a_warmed_deployment_runs_with_no_compiler(cli, tmp_path):
    config = tmp_path / "deploy.json"
    entry = {"dtype": "bf16", "head_dim": 64}
    config.write_text(json.dumps({"version": 1, "compile": "forbid", "attention": [entry]}))
    cli("warm", config)
    for length in (1, 128, 3000):
        call = ["--config", config, "--head-dim", 64, "--q-len", length, "--heads", 1]
        cli("run", *call, "--check", ATTNJIT_NVRTC="/nowhere")
    assert '"head_dim": 128' in cli("run", "--config", config, "--q-len", 1, code=1).stderr


def test_bench_reports_a_rate_that_fits_its_time(cli):
    report = cli("bench", "--q-len", 256, "--rounds", 1, "--latency", "--json").json
    flops = 4 * 2 * 16 * 256 * 256 * 128
    assert report["tflops"] * report["microseconds"] * 1e6 == pytest.approx(flops)
    assert report["latency"]["first_call_compiled"]
