"""`bench --trace` and `tune`, on the emulator. Its clock counts waits, so runs are alike."""

import json

import pytest

ENTRY = {"dtype": "fp16", "head_dim": 32}
SHAPE = {"batch": 1, "q_len": 1, "kv_len": 200, "heads": 2, "kv_heads": 2}
CHOICE = {
    "target": "sm_90a",
    "attention": ENTRY,
    "shape": SHAPE,
    "plan": "hopper-64x64-q2-kv2-split",
}
# On gfx1100 this has two plans, with blocks of 32 keys and of 16.
WIDE = ENTRY | {"head_dim": 256}
FEW_KEYS = SHAPE | {"kv_len": 9}
STALE = {"target": "gfx1100", "attention": WIDE, "shape": FEW_KEYS, "plan": "gone"}
CALL = "--dtype fp16 --batch 1 --heads 2"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ATTNJIT_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def write(tmp_path):
    def write(name, **keys):
        (tmp_path / name).write_text(json.dumps({"version": 1} | keys))
        return tmp_path / name

    return write


def test_a_trace_has_each_tile_once(cli, read_trace):
    call = f"{CALL} --head-dim 32 --q-len 70 --family simt --rounds 1 --trace t.json --json"
    tiles = read_trace(cli("bench", *call.split(), emulate="gfx942").json)
    rows = sorted({tile["first_row"] for tile in tiles})
    assert rows == list(range(0, 70, rows[1]))
    assert sorted((t["head"], t["first_row"]) for t in tiles) == [
        (head, row) for head in (0, 1) for row in rows
    ]
    assert {tile["on"] for tile in tiles} == {f"CU {n:03}" for n in range(min(len(tiles), 8))}


def test_tune_amends_the_file_that_a_run_follows(cli, write, tmp_path):
    config = write("d.json", tuning="t.json", attention=WIDE | {"shapes": FEW_KEYS})
    tuning = write("t.json", choices=[CHOICE, STALE])
    report = cli("tune", config, "--rounds", 5, "--json", emulate="gfx1100").json
    (shape,) = report["shapes"]
    times = {each["plan"]: each["microseconds"] for each in shape["candidates"]}
    assert shape["state"] == "tuned"
    assert shape["chosen"] == min(times, key=times.get) != shape["candidates"][0]["plan"]
    assert report["notes"] == []
    plans = {each["target"]: each["plan"] for each in json.loads(tuning.read_text())["choices"]}
    assert plans == {"sm_90a": CHOICE["plan"], "gfx1100": shape["chosen"]}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["d.json", "t.json"]

    call = f"--config {config} {CALL} --head-dim 256 --q-len 1 --kv-len 16 --json"
    assert cli("explain", *call.split(), emulate="gfx1100").json["plan"] == shape["chosen"]


def test_tune_drops_a_plan_that_is_fast_but_wrong(cli, write, root, tmp_path):
    header = "kernels/warp/forward.hpp"
    loop = "Loop<Traits>(params, storage).run();"
    text = (root / "templates" / header).read_text()
    assert text.count(loop) == 1
    (tmp_path / header).parent.mkdir(parents=True)
    (tmp_path / header).write_text(text.replace(loop, f"if (Traits::block_keys != 16) {loop}"))
    config = write("d.json", tuning="t.json", attention=WIDE | {"shapes": FEW_KEYS})
    tuning = write("t.json", choices=STALE)
    result = cli("tune", config, "--rounds", 5, code=1, emulate="gfx1100", CPATH=tmp_path)
    assert "dropped: wrong against fp64" in result.stdout
    assert json.loads(tuning.read_text())["choices"] == []


def test_tune_says_what_it_leaves_alone(cli, write, tmp_path):
    shaped = ENTRY | {"shapes": SHAPE}
    entries = [ENTRY, shaped | {"dtype": "fp32", "head_dim": 7}, shaped | {"dtype": "fp8_e4m3"}]
    entries += [shaped | {"bool_mask": True, "backward": True}]
    entries += [shaped | {"mask": "causal", "shapes": SHAPE | {"kv_len": 2**30}}]
    config = write(
        "d.json",
        tuning="t.json",
        targets=["sm_80", "sm_90a"],
        attention=entries,
        models={"config": "llama"},
    )
    assert "t.json is missing" in cli("warm", config, code=2).stderr
    cli("cache", "prune", "--config", config)
    text = cli("tune", config, emulate="sm_80").stdout
    for words in ("takes simt", "sm_80 has no FP8", "masks or mods", "2^30", "4 skipped"):
        assert words in text
    notes = [line for line in text.splitlines() if line.startswith("note: ")]
    expected = ("a model has no shapes", "it has no shapes", "only its forward", "sm_90a is not")
    for note, words in zip(notes, expected, strict=True):
        assert words in note
    assert json.loads((tmp_path / "t.json").read_text()) == {"version": 1, "choices": []}


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("", 2, "config is missing"),
        ("plain.json -o new.json", 2, "ATTNJIT_RECORD"),
        ("d.json", 2, "--output is missing"),
        ("t.json", 2, "is a tuning file"),
        ("d.json -o d.json", 2, "is a deployment"),
        ("d.json -o t.json", 2, "would lose any comments"),
        ("d.json -o later.json", 2, "upgrade"),
        ("d.json -o .", 1, "not writable"),
        ("d.json -o absent/t.json", 1, "not writable"),
        ("d.json -o new.json", 2, "without this GPU's sm_80"),
        ("d.json -o new.json --rounds 1", 2, "--rounds"),
    ],
)
def test_tune_refuses_bad_input_and_changes_nothing(cli, write, tmp_path, arguments, code, words):
    write("d.json", targets="sm_90a", attention=ENTRY | {"shapes": SHAPE})
    write("plain.json", attention=ENTRY)
    write("later.json", version=2)
    (tmp_path / "t.json").write_text('{"version": 1, "choices": []} // Measured in May.')
    before = {path: path.read_text() for path in tmp_path.iterdir()}
    assert words in cli("tune", *arguments.split(), code=code, emulate="sm_80").stderr
    assert {path: path.read_text() for path in tmp_path.iterdir()} == before


def test_warm_and_check_cover_the_tuned_kernels(cli, write, build):
    instant = {"ATTNJIT_NVRTC": str(build / "tests/stand_ins/libstand_in_nvrtc.so")}
    config = write("d.json", targets="sm_80", attention=ENTRY)
    choice = CHOICE | {"target": "sm_80", "plan": "warp-16x16-w1x4-split"}
    tuned = instant | {"ATTNJIT_TUNING": write("t.json", choices=choice)}
    cli("warm", config, **instant)
    (missing,) = cli("check", config, "--json", code=1, **tuned).json["missing_kernels"]
    call = f"{CALL} --head-dim 32 --q-len 1 --kv-len 200 --target sm_80 --json"
    assert missing == "sm_80 " + cli("explain", *call.split(), **tuned).json["kernel"]
    assert cli("warm", config, "--json", **tuned).json["compiled"] == 1
    cli("check", config, **tuned)
