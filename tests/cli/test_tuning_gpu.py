"""`bench --trace` and `tune`, on a GPU."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

MANY_TILES = "--batch 2 --heads 40 --q-len 700"
TRACED = {
    "prefill": f"--dtype fp16 {MANY_TILES}",
    "fp8": f"--dtype fp8 {MANY_TILES}",
    "backward": f"--dtype fp16 {MANY_TILES} --backward",
    "decode": "--dtype fp16 --batch 2 --heads 2 --q-len 1 --kv-len 8192",
    "mixed": "--dtype fp16 --kv-dtype int8 --heads 24 --layout ragged --q-len 300 "
    "--kv-len 8192 --q-lens 300 1 --kv-lens 300 8192",
}


@pytest.fixture(scope="module", autouse=True)
def target(cli):
    gpus = cli("doctor", "--json").json["gpus"]
    if not gpus:
        pytest.skip("no GPU")
    if cli("explain", "--dtype", "fp16", "--json").json["family"] == "simt":
        pytest.skip("this GPU has only simt")
    return gpus[0]["target"]


@pytest.fixture(scope="module")
def traced(cli, target, tmp_path_factory):
    """Each call's report, and the traits of its kernel. They compile side by side."""
    folder = tmp_path_factory.mktemp("traces")

    def run(name):
        if name == "fp8" and target != "sm_90a":
            pytest.skip("only Hopper has a loop of its own for FP8")
        call = [*TRACED[name].split(), "--head-dim", 64, "--json"]
        bench = cli("bench", *call, "--rounds", 1, "--trace", folder / name, "--cache-dir", folder)
        return bench.json, cli("explain", *call).json["traits"]

    with ThreadPoolExecutor() as pool:
        return {name: pool.submit(run, name) for name in TRACED}


@pytest.mark.parametrize("name", ["prefill", "fp8", "backward"])
def test_a_trace_has_each_tile_once(traced, read_trace, name):
    report, traits = traced[name].result()
    kind, size = ("keys", "block_keys") if name == "backward" else ("queries", "tile_rows")
    tiles = [tile for tile in read_trace(report) if tile["kind"] == kind]
    assert sorted((tile["sequence"], tile["head"], tile["first_row"]) for tile in tiles) == [
        (b, h, row) for b in (0, 1) for h in range(40) for row in range(0, 700, traits[size])
    ]


def test_a_trace_of_decode_has_each_block_of_keys_once(traced, read_trace):
    report, traits = traced["decode"].result()
    tiles = read_trace(report)
    assert len(tiles) > 4
    assert sum(tile["steps"] for tile in tiles) * traits["block_keys"] == 4 * 8192


def test_a_trace_of_a_mixed_batch_has_both_kernels(traced, read_trace):
    report, _ = traced["mixed"].result()
    found = {(tile["kind"], tile["sequence"]) for tile in read_trace(report)}
    assert found >= {("queries", 0), ("decodes", 1)}


def test_a_tuned_and_warmed_recording_runs_with_no_compiles(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    call = "--dtype fp16 --head-dim 64 --batch 2 --heads 4 --kv-heads 2 --mask causal"
    calls = [f"{call} --q-len 1 --kv-len 3000".split(), f"{call} --q-len 1000".split()]
    for flags in calls:
        cli("run", *flags, ATTNJIT_RECORD="recorded.json")
    report = cli("tune", "recorded.json", "-o", "t.json", "--rounds", 5, "--json").json
    assert report["tuned"] + report["default"] == 2
    file = json.loads((tmp_path / "t.json").read_text())
    tuned = [shape["chosen"] for shape in report["shapes"] if shape["state"] == "tuned"]
    assert sorted(choice["plan"] for choice in file["choices"]) == sorted(tuned)

    # Whichever won, the rest must be tried on plans that are not the default.
    file["choices"] = [
        {"target": report["target"], "attention": shape["attention"], "shape": shape["shape"]}
        | {"plan": [each["plan"] for each in shape["candidates"][1:] if "speedup" in each][-1]}
        for shape in report["shapes"]
    ]
    (tmp_path / "t.json").write_text(json.dumps(file))
    variables = {"ATTNJIT_TUNING": "t.json", "ATTNJIT_COMPILE": "forbid"}
    cli("warm", "recorded.json", **variables)
    for flags, choice in zip(calls, file["choices"], strict=True):
        assert cli("explain", *flags, "--json", **variables).json["plan"] == choice["plan"]
        assert cli("run", *flags, "--check", "--json", **variables).json["compiles"] == 0
