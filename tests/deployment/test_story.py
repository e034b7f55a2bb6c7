"""Warm from config.json with the real NVRTC, then serve without it, on the stand-in driver."""

import json
import re
import shutil

import pytest

LAYOUTS = ("dense", "ragged", "paged")
LENGTHS = [1, 2, 63, 64, 65, 192, 729, 2047, 2048, 8191, 8192, 50_000, 128 * 1024]


@pytest.fixture
def image(cli, root, tmp_path):
    """A folder that was warmed somewhere else."""
    built = shutil.copytree(root / "examples/models", tmp_path / "built")
    report = cli("warm", built / "deploy.json", "--json", CUDA_VISIBLE_DEVICES="").json
    assert report["compiled"] == report["kernels"] > 0
    return built.rename(tmp_path / "image")


@pytest.mark.full
def test_eight_ranks_serve_llama_and_gemma_from_a_read_only_image(
    start, image, snapshot, with_mount
):
    llama = {"heads": 4, "kv_heads": 1, "head_dim": 128, "causal": True}
    gemma = {"heads": 2, "kv_heads": 1, "head_dim": 256, "causal": True, "softcap": 50}
    kinds = [llama, llama | {"causal": False}, gemma, gemma | {"window": 4096}]
    layers = [kind | {"layout": layout} for kind in kinds for layout in LAYOUTS]
    variables = {"ATTNJIT_CONFIG": image / "deploy.json", "ATTNJIT_NVRTC": "/nowhere"}
    read_only = with_mount("--bind -o ro", image, image) or ()
    before = snapshot(image)

    def serve(**job):
        return start(variables, read_only, **{"gpu": 0, "layers": layers} | job)

    sweeps = [
        {"batches": list(range(rank + 1, 257, 8)), "prepares": rank < 6, "captures": rank % 2 == 1}
        for rank in range(8)
    ]
    ranks = [serve(lengths=LENGTHS, **sweep) for sweep in sweeps]
    for rank, sweep in zip(ranks, sweeps, strict=True):
        report = rank.finish()
        assert report["launches"] >= len(layers) * 32 * len(LENGTHS) * 4
        assert (report["compiles"], report["misses"], report["warnings"]) == (0, 0, [])
        assert (report["loaded_in_calls"] == 0) == sweep["prepares"]
    assert snapshot(image) == before

    assert '"sm_80" to "targets"' in serve(gpu=1, prepares=True).finish(1)


@pytest.mark.parametrize(
    "variables", [{"ATTNJIT_COMPILE": "forbid"}, {"ATTNJIT_NVRTC": "/nowhere"}]
)
@pytest.mark.usefixtures("cache")
def test_a_miss_prints_the_entry_that_covers_it(start, cli, tmp_path, variables):
    layers = [{"head_dim": 5, "window": 9, "softcap": 3, "layout": "paged"}]
    error = start(variables, layers=layers).finish(1)
    entry, target = re.search(r'add (\{.*\}) to "attention" and "(\w+)"', error).groups()
    config = tmp_path / "deploy.json"
    config.write_text(f'{{"version": 1, "targets": ["{target}"], "attention": [{entry}]}}')
    cli("warm", config)
    assert start(variables, layers=layers).finish()["disk_hits"] == 1


def test_prepare_names_a_driver_that_is_too_old(start, cli, cache, tmp_path):
    config = tmp_path / "deploy.json"
    entry = {"dtype": "fp32", "head_dim": 7}
    config.write_text(json.dumps({"version": 1, "targets": "sm_80", "attention": entry}))
    cli("warm", config)
    if cli("cache", "list", "--json").json["entries"][0]["least_driver"] < 13000:
        pytest.skip("every supported driver loads what NVRTC 12 makes")
    variables = {"ATTNJIT_CONFIG": config, "ATTNJIT_COMPILE": "forbid", "ATTNJIT_CACHE_DIR": cache}
    error = start(variables, prepares=True, driver=12080).finish(1)
    assert "CUDA version is 12.8" in error
    assert "update the driver to 13.0, or warm with NVRTC 12" in error


@pytest.mark.usefixtures("cache")
def test_the_recording_of_eight_ranks_covers_them_all(start, cli, build, tmp_path):
    recording = tmp_path / "recorded.json"
    instant = {"ATTNJIT_NVRTC": str(build / "tests/stand_ins/libstand_in_nvrtc.so")}
    jobs = [[{"head_dim": 20 * rank + dim} for dim in range(1, 20, 2)] for rank in range(8)]
    variables = instant | {"ATTNJIT_RECORD": recording}
    for rank in [start(variables, layers=layers) for layers in jobs]:
        assert rank.finish()["warnings"] == []
    assert len(json.loads(recording.read_text())["attention"]) == 80

    cli("cache", "clear")
    cli("warm", recording, **instant)
    forbidden = {"ATTNJIT_COMPILE": "forbid"}
    assert all(start(forbidden, layers=layers).finish()["disk_hits"] == 10 for layers in jobs)
