"""The CLI with no GPU."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

VERBS = ["warm", "check", "run", "merge", "bench", "tune", "explain", "emit", "doctor", "cache"]


@pytest.fixture
def config(tmp_path):
    """Six kernels: two of attention, and four of no family."""
    path = tmp_path / "deploy.json"
    entry = {"dtype": "fp32", "head_dim": [7, 9]}
    document = {"version": 1, "targets": "sm_80", "cache": {"dir": "kernels"}, "attention": [entry]}
    path.write_text(json.dumps(document | {"compile": "forbid"}))
    return path


def counts(result):
    return [result.json[key] for key in ("kernels", "compiled", "cached", "failed")]


@pytest.mark.parametrize("verb", VERBS)
def test_each_verb_has_help_and_json(cli, verb):
    assert "--json" in cli(verb, "--help").stdout


def test_warm_compiles_once_and_check_follows(cli, config):
    assert cli("check", config, "--json", code=1).json["missing"] == 7
    first = cli("warm", config, "-j", 2, "--json")
    assert counts(first) == [7, 7, 0, 0]
    assert "[7/7] compiled" in first.stderr
    assert len(list(config.parent.glob("kernels/*/*.kernel"))) == 7
    assert counts(cli("warm", config, "--json")) == [7, 0, 7, 0]
    cli("check", config)
    cli("check", config, ATTNJIT_NVRTC="/nowhere")
    cli("check", config, "--target", "sm_89", code=1)


def test_a_cache_hit_does_not_load_the_compiler(cli, config):
    assert "libnvrtc" in cli("warm", config, LD_DEBUG="files").stderr
    assert "libnvrtc" not in cli("warm", config, LD_DEBUG="files").stderr


def test_flags_replace_the_files_targets_and_folder(cli, config, tmp_path):
    folder = tmp_path / "elsewhere"
    flags = ["--target", "sm_75", "--target", "sm89", "--cache-dir", folder]
    assert counts(cli("warm", *flags, config, "--json")) == [14, 14, 0, 0]
    assert not (tmp_path / "kernels").exists()
    umask = os.umask(0)
    os.umask(umask)
    assert {path.stat().st_mode & 0o777 for path in folder.glob("*/*")} == {0o666 & ~umask}


def test_warm_fails_when_it_cannot_save_or_compile(cli, config):
    unsaved = cli("warm", config, "--cache-dir", config / "kernels", "--json", code=1)
    assert counts(unsaved) == [7, 0, 0, 7]
    assert "/nowhere" in cli("warm", config, code=1, ATTNJIT_NVRTC="/nowhere").stdout


def test_a_bad_config_exits_2_with_field_value_and_remedy(cli, config):
    config.write_text(config.read_text().replace("fp32", "bf17"))
    error = cli("warm", config, "--json", code=2).json["error"]
    assert error["field"] == f"{config}, line 1: /attention/0/dtype"
    assert error["value"] == '"bf17"'
    assert "did you mean bf16?" in error["remedy"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "Usage"),
        (["heat"], "heat"),
        (["warm"], "config"),
        (["warm", "deploy.json", "--lse"], "requires --model"),
        (["warm", "--model", "absent"], "absent is not on this machine"),
        (["warm", "absent.json"], "absent.json is unreadable"),
        (["explain", "--dtype", "int4"], "--dtype"),
        (["explain", "--heads", 7, "--kv-heads", 2], "--kv-heads is 2"),
        (["explain", "--head-dim", 0], "--head-dim"),
        (["explain", "--align", "top-left"], "add --mask causal"),
        (["explain", "--target", "gfx803"], "--target"),
        (["emit", "cubin"], "--output is missing"),
        (["run", "--q", "q.npy"], "requires"),
        (["run", "--q", "q", "--k", "k", "--v", "v", "--batch", 2], "excludes"),
        (["run", "--batch", 2**30, "--q-len", 2**30], "overflows"),
    ],
)
def test_bad_usage_exits_2(cli, args, message):
    assert message in cli(*args, code=2).stderr


def test_run_checks_its_files_before_it_needs_a_gpu(cli, tmp_path):
    def refusal(k):
        good = tmp_path / "good.npy"
        np.save(good, np.zeros((1, 3, 2, 8), np.float16))
        np.save(tmp_path / "k.npy", k)
        return cli("run", "--q", good, "--k", tmp_path / "k.npy", "--v", good, code=2).stderr

    assert "k.shape[3] is 4: make it 8" in refusal(np.zeros((1, 3, 2, 4), np.float16))
    assert "k.rank is 2" in refusal(np.zeros((3, 8), np.float16))
    assert "k.dtype is fp32" in refusal(np.zeros((1, 3, 2, 8), np.float32))
    assert "k.dtype is int32" in refusal(np.zeros((1, 3, 2, 8), np.int32))
    assert "k.npy is of type <i2" in refusal(np.zeros((1, 3, 2, 8), np.int16))


def test_explain_gives_the_traits_and_the_reason(cli):
    fast = cli("explain", "--target", "sm_90a", "--mask", "causal", "--json").json
    assert fast["family"] == "hopper"
    assert fast["traits"]["causal"] is True
    assert fast["traits"]["head_dim"] == 128
    padded = cli("explain", "--target", "sm_90a", "--head-dim", 59, "--json").json
    assert (padded["family"], padded["traits"]["head_dim"]) == ("hopper", 64)
    assert '"head_dim": 59' in padded["config_entry"]
    assert padded["copies"].endswith(" bytes")
    slow = cli("explain", "--target", "sm_90a", "--head-dim", 590, "--json").json
    assert slow["family"] == "simt"
    assert slow["slower_because"].startswith("head_dim is 590")
    assert "simt" in cli("explain", "--target", "sm_90a", ATTNJIT_FAMILY="simt").stdout


def test_flags_reach_the_spec(cli):
    flags = [
        "--window",
        "9",
        "0",
        "--sink-tokens",
        "4",
        "--layout",
        "paged",
        "--softcap",
        "5",
        "--alibi",
        "--sinks",
        "--bias",
    ]
    entry = json.loads(cli("explain", "--target", "sm_90a", *flags, "--json").json["config_entry"])
    features = {"softcap": True, "alibi": True, "sinks": True, "bias": "bf16"}
    assert (
        entry == {"dtype": "bf16", "head_dim": 128, "mask": "prefix", "layout": "paged"} | features
    )


def test_max_scores_are_printed_checked_and_covered_by_a_deployment(cli, build, tmp_path):
    call = ["--q-len", 40, "--heads", 3, "--head-dim", 32, "--max-scores", "--backward"]
    entry = cli("explain", "--target", "sm_80", *call, "--json").json["config_entry"]
    assert json.loads(entry)["backward"]
    entry = json.loads(entry) | {"max_scores": True}
    config = tmp_path / "deploy.json"
    config.write_text(json.dumps({"version": 1, "targets": "sm_80", "attention": entry}))
    instant = {"ATTNJIT_NVRTC": str(build / "tests/stand_ins/libstand_in_nvrtc.so")}
    cli("warm", config, **instant)
    warmed = {each["name"] for each in cli("cache", "list", "--json").json["entries"]}

    cache = ["--cache-dir", tmp_path / "used"]
    report = cli("run", *call, *cache, "--check", "--json", emulate="sm_80").json
    assert report["check"]["passed"]
    assert len(report["max_scores"]) == 3
    assert all(2 < score < 7 for score in report["max_scores"])
    used = {each["name"] for each in cli("cache", "list", *cache, "--json").json["entries"]}
    assert "attnjit_reset_ragged" in used
    assert used <= warmed


def test_emit_gives_source_ptx_and_cubin(cli, tmp_path):
    call = ["--target", "sm_90a", "--head-dim", 64]
    assert "hopper::forward<Traits>" in cli("emit", "source", *call).stdout
    assert "wgmma.mma_async" in cli("emit", "ptx", *call).stdout
    report = cli("emit", "cubin", *call, "-o", tmp_path / "k.cubin", "--json").json
    assert report["spilled_bytes"] == 0
    assert (tmp_path / "k.cubin").read_bytes().startswith(b"\x7fELF")


def test_amd_and_nvidia_kernels_share_a_cache(cli, config, build, tmp_path):
    own = build / "rocm/lib"
    variables = {"ATTNJIT_HIPRTC": str(own)} if own.exists() else {}
    if not variables and not Path(os.environ.get("ROCM_PATH", "/opt/rocm")).exists():
        pytest.skip("no HIPRTC")
    both = [config, "--target", "gfx90a", "--target", "sm_80", "--json"]
    assert counts(cli("warm", *both, **variables)) == [14, 14, 0, 0]
    cli("check", *both, ATTNJIT_NVRTC="/nowhere", ATTNJIT_HIPRTC="/nowhere")
    call = ["--target", "gfx90a", "--head-dim", 32]
    cli("emit", "binary", *call, "-o", tmp_path / "k.co", **variables)
    assert b"amdgcn-amd-amdhsa--gfx90a" in (tmp_path / "k.co").read_bytes()
    unknown = cli("warm", config, "--target", "gfx19ff", code=1, **variables)
    assert "but not gfx19ff" in unknown.stdout
    report = cli("doctor", "--target", "gfx90a", "--json", **variables).json
    assert report["compiler"]["version"].startswith("HIPRTC")


def test_the_back_end_sets_the_default_target(cli):
    hidden = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}
    assert cli("explain", "--json", ATTNJIT_BACKEND="hip", **hidden).json["target"] == "gfx942"
    assert cli("explain", "--json", ATTNJIT_BACKEND="cuda", **hidden).json["target"] == "sm_90a"
    for verb in ("explain", "doctor"):
        assert "ATTNJIT_BACKEND" in cli(verb, code=2, ATTNJIT_BACKEND="rocm").stderr


def test_check_warns_of_kernels_with_another_targets_tiles(cli, config):
    result = cli("check", config, "--target", "sm_90a", code=1, ATTNJIT_WARP_TARGET="sm_80")
    assert "warning: ATTNJIT_WARP_TARGET" in result.stdout


def test_doctor_says_what_the_machine_can_do(cli):
    report = cli("doctor", "--json", CUDA_VISIBLE_DEVICES="").json
    assert (report["can_compile"], report["can_run"]) == (True, False)
    assert report["compiler"]["version"].startswith("NVRTC")
    nothing = cli("doctor", code=1, CUDA_VISIBLE_DEVICES="", ATTNJIT_NVRTC="/nowhere")
    assert "neither compile nor run" in nothing.stdout


def test_run_with_no_gpu_says_so(cli):
    assert "cu" in cli("run", "--json", code=1, CUDA_VISIBLE_DEVICES="").json["error"]["field"]


@pytest.mark.parametrize(
    ("flags", "part"),
    [
        ("--tree-mask --bit-mask --layout paged", "paged_tree_mask_bit_mask"),
        ("--bool-mask --kv-lens 5 9", "ragged_bool_mask"),
        ("--block-mask 64 32 --append 3 --rotary-dim 32", "none_block_mask"),
        ("--head-dim 576 --v-head-dim 512 --v-in-k --q-len 1 --append 1", "d576v512_latent_split"),
        ("--head-dim 512", "d512_none"),
    ],
)
def test_feature_flags_pick_their_hopper_kernels(cli, flags, part):
    report = cli("explain", *flags.split(), "--target", "sm_90a", "--json").json
    assert report["family"] == "hopper"
    assert part in report["kernel"]


def test_the_entry_of_a_call_with_a_mod_warms_its_kernel(cli, config, tmp_path):
    np.save(tmp_path / "ids.npy", np.arange(9))
    call = ["--dtype", "fp32", "--target", "sm_80", "--mask-mod", "return ids(key) < limit;"]
    call += ["--mod-input", f"ids={tmp_path / 'ids.npy'}", "--mod-input", "limit=2.5"]
    report = cli("explain", *call, "--json").json
    entry = json.loads(report["config_entry"])
    assert entry["mod_inputs"] == ["int64[:] ids", "fp32 limit"]
    config.write_text(json.dumps(json.loads(config.read_text()) | {"attention": entry}))
    assert report["kernel"] in cli("warm", config).stderr


@pytest.mark.parametrize(
    "flags",
    [
        "--softcap 5 --sinks --bias --window 3 0 --layout ragged --bit-mask --block-mask 2 2",
        "--layout paged --append 3 --kv-dtype int8 --descale-blocks 1 16",
    ],
)
def test_run_takes_the_kernel_that_explain_names(cli, flags):
    call = f"--dtype fp32 --batch 2 --q-len 3 --heads 2 --head-dim 7 {flags} --json".split()
    ran = cli("run", *call, emulate="sm_89").json
    assert ran["kernel"] == cli("explain", *call, "--target", "sm_89").json["kernel"]


def test_a_deterministic_backward_pass_takes_the_broadcast_bias(cli):
    call = "--dtype fp32 --batch 2 --q-len 3 --heads 2 --head-dim 7 --bias --backward"
    ran = cli("run", *call.split(), "--deterministic", "--check", "--json", emulate="sm_89").json
    assert ran["check"]["passed"]
