"""The Python package with neither torch nor a GPU."""

import ctypes
import inspect
import pickle
import re
import subprocess
import sys

import pytest

import attnjit
from attnjit import _abi, _structs


def test_import_loads_neither_torch_nor_cuda():
    script = "import attnjit, sys; attnjit.stats(); print(open('/proc/self/maps').read())"
    maps = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "libattnjit" in maps
    assert not re.search("libcuda|libnvrtc|libtorch", maps)


def test_arguments_come_in_flash_attention_2s_order():
    parameters = inspect.signature(attnjit.flash_attn_func).parameters.values()
    assert " ".join(p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD) == (
        "q k v dropout_p softmax_scale causal window_size softcap alibi_slopes deterministic "
        "return_attn_probs"
    )


def test_structs_and_codes_agree_with_the_c_header(root, tmp_path):
    structs = {
        "attnjit_tensor": _structs.Tensor,
        "attnjit_forward_args": _structs.ForwardArgs,
        "attnjit_mod_input": _structs.ModInput,
        "attnjit_append_args": _structs.AppendArgs,
        "attnjit_state": _structs.State,
        "attnjit_merge_args": _structs.MergeArgs,
        "attnjit_support": _structs.Support,
        "attnjit_stats": _structs.Stats,
        "attnjit_error": _structs.LastError,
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


def test_an_error_carries_its_parts_and_survives_pickling():
    with pytest.raises(attnjit.Error, match="q is missing: pass a tensor") as caught:
        _abi.launch("attnjit_forward", _structs.ForwardArgs(), 0)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.code, error.field, error.value) == ("invalid_argument", "q", "missing")
