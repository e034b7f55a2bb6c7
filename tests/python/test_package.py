"""The Python package with neither torch nor a GPU."""

import ctypes
import importlib.util
import inspect
import json
import os
import pickle
import re
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import pytest

import attnjit
from attnjit import _abi, _fields


def test_import_loads_neither_torch_nor_cuda():
    script = "import attnjit, sys; attnjit.stats(); print(open('/proc/self/maps').read())"
    maps = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "libattnjit" in maps
    assert not re.search("libcuda|libnvrtc|libtorch", maps)


def test_an_action_follows_an_import_once_and_leaves_no_trace(tmp_path, monkeypatch):
    from attnjit._imports import after_import

    (tmp_path / "latecomer.py").write_text("is_whole = True")
    monkeypatch.syspath_prepend(tmp_path)
    finders, seen = list(sys.meta_path), []
    after_import("latecomer", lambda: seen.append(sys.modules["latecomer"].is_whole))
    assert importlib.util.find_spec("latecomer").loader.get_source("latecomer")
    assert seen == []  # To look for it is not to import it.
    module = importlib.reload(importlib.import_module("latecomer"))
    assert (seen, sys.meta_path) == ([True], finders)
    assert type(module.__loader__) is importlib.machinery.SourceFileLoader


def test_arguments_come_in_flash_attention_2s_order():
    parameters = inspect.signature(attnjit.flash_attn_func).parameters.values()
    assert " ".join(p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD) == (
        "q k v dropout_p softmax_scale causal window_size softcap alibi_slopes deterministic "
        "return_attn_probs"
    )


def test_structs_and_codes_agree_with_the_c_header(root, tmp_path):
    structs = {
        "attnjit_tensor": _fields.Tensor,
        "attnjit_forward_args": _fields.ForwardArgs,
        "attnjit_backward_args": _fields.BackwardArgs,
        "attnjit_mod_input": _fields.ModInput,
        "attnjit_append_args": _fields.AppendArgs,
        "attnjit_convert_args": _fields.ConvertArgs,
        "attnjit_state": _fields.State,
        "attnjit_merge_args": _fields.MergeArgs,
        "attnjit_support": _fields.Support,
        "attnjit_stats": _fields.Stats,
        "attnjit_event": _fields.Event,
        "attnjit_runtime_options": _fields.RuntimeOptions,
        "attnjit_prepare_args": _fields.PrepareArgs,
        "attnjit_error": _fields.LastError,
    }
    claims = [f"ATTNJIT_{code.upper()} == {i}" for i, code in enumerate(attnjit.Error.CODES)]
    for name, struct in structs.items():
        claims.append(f"sizeof({name}) == {ctypes.sizeof(struct)}")
        for field, _ in struct._fields_:
            claims.append(f"offsetof({name}, {field}) == {getattr(struct, field).offset}")
    source = tmp_path / "claims.c"
    lines = [f'_Static_assert({claim}, "{claim}");' for claim in claims]
    source.write_text("\n".join(["#include <attnjit/attnjit.h>", *lines, ""]))
    subprocess.run(["cc", "-fsyntax-only", "-I", root / "include", source], check=True)


def test_the_declarations_of_python_agree_with_its_header(root):
    """A compiler refuses two declarations of a C function that differ."""
    header = Path(sysconfig.get_path("include"), "Python.h")
    if not header.exists():
        pytest.skip("this Python has no headers")
    command = "c++", "-std=c++20", "-fsyntax-only", "-DPy_LIMITED_API=0x030A0000", "-xc++"
    ours = root / "src/python/interpreter.hpp"
    assert subprocess.run([*command, "-include", header, ours], check=False).returncode == 0
    stable = subprocess.check_output([*command, "-E", header], text=True)
    assert set(re.findall(r"\b_?Py[A-Za-z]*_\w+", ours.read_text())) <= set(
        re.findall(r"\w+", stable)
    )


def test_the_reference_has_every_function_and_keyword(root):
    page = (root / "docs/python.md").read_text()

    def signature(name):
        whole = inspect.signature(getattr(attnjit, name))
        bare = [each.replace(annotation=each.empty) for each in whole.parameters.values()]
        return f"{name}{inspect.Signature(bare)}".replace("'", '"')

    functions = [name for name in attnjit.__all__ if inspect.isfunction(getattr(attnjit, name))]
    shown = [*map(signature, functions), *(set(attnjit.__all__) - set(functions))]
    assert [text for text in shown if f"`{text}`" not in " ".join(page.split())] == []
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", page.partition("## Keywords")[2], re.M))
    keywords = {*inspect.signature(attnjit.flash_attn_func).parameters, *_fields.EXTRAS}
    assert keywords - set(re.findall(r"`(\w+)`", first_cells)) == {"extras"}


def test_an_error_carries_its_parts_and_survives_pickling():
    with pytest.raises(attnjit.Error, match="q is missing: pass a tensor") as caught:
        _abi.launch("attnjit_forward", _fields.ForwardArgs(), 0)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.code, error.field, error.value) == ("invalid_argument", "q", "missing")


@pytest.fixture
def on_stand_ins(build, tmp_path):
    """Runs a script in a process of its own, beside a deployment file of five kernels."""
    config = tmp_path / "deploy.json"
    config.write_text('{"version": 1, "attention": {"dtype": "fp32", "head_dim": 7}}')
    stand_ins = build / "tests/stand_ins"
    variables = {"LD_LIBRARY_PATH": stand_ins, "ATTNJIT_NVRTC": stand_ins / "libstand_in_nvrtc.so"}
    return lambda script: subprocess.check_output(
        [sys.executable, "-c", f"if True:{script}"], cwd=tmp_path, env=os.environ | variables
    )


def test_configure_and_prepare_report_through_the_log(on_stand_ins, tmp_path):
    script = """
        import attnjit, gc, json, numpy
        events = []
        for policy in ("allow", "FORBID"):
            attnjit.configure("deploy.json", cache_dir="k", compile=policy, log=events.append)
            gc.collect()
            attnjit.prepare(numpy.int64(1), jobs=2)
        print(json.dumps([[event.kind for event in events], attnjit.stats()]))
    """
    kinds, stats = json.loads(on_stand_ins(script))
    assert sorted(kinds) == ["compiled"] * 6 + ["hit"] * 6 + ["miss"] * 6
    assert (stats["disk_hits"], stats["misses"]) == (6, 0)
    assert len(list(tmp_path.glob("k/*/*.kernel"))) == 6


def test_a_log_callback_does_not_swallow_ctrl_c_during_prepare(on_stand_ins):
    script = """
        import attnjit, os, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        attnjit.configure("deploy.json", log=lambda event: os.kill(os.getpid(), signal.SIGINT))
        try:
            attnjit.prepare(1, jobs=1)
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert on_stand_ins(script) == b"interrupted\n"


@pytest.mark.parametrize(
    "setting",
    [
        {"compile": "never"},
        {"cache_max_bytes": -1},
        {"cache_max_bytes": "2GiB"},
        {"cache_dir": ""},
        {"cache_dir": 7},
        {"record": ["a.json"]},
        {"cache_dir": "~/k"},
        {"log": "stderr"},
    ],
)
def test_configure_refuses_a_bad_setting_by_name(setting):
    with pytest.raises(attnjit.Error) as caught:
        attnjit.configure(**setting)
    assert [caught.value.field] == list(setting)


def test_too_old_a_transformers_is_refused_with_the_least_version(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", SimpleNamespace(__version__="5.3.0"))
    with pytest.raises(
        attnjit.Error, match=r"is 5\.3\.0: attnjit needs transformers 5\.4 or later"
    ):
        attnjit.register_transformers()


def test_configure_takes_every_family_of_the_c_header(root):
    header = (root / "include/attnjit/attnjit.h").read_text()
    codes = {name.lower(): int(code) for name, code in re.findall(r"_FAMILY_(\w+) = (\d+)", header)}
    assert codes == {"auto": 0, **_fields.FAMILIES}
