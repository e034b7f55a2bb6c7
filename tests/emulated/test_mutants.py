"""The emulator catches each kind of fault that is put into a kernel on purpose."""

import os
import signal
import subprocess

import pytest

SIMT = "kernels/simt/forward.hpp"
CALL = "run --batch 1 --q-len 40 --kv-len 100 --heads 2 --head-dim 40 --check"
WRONG = 1, "DIFFERS from"
STUCK = 1, "threads wait for others"
TRAPPED = {-signal.SIGILL, -signal.SIGTRAP}


@pytest.fixture
def mutant(root, build, tmp_path):
    def run(old, new):
        text = (root / "templates" / SIMT).read_text()
        assert text.count(old) == 1
        (tmp_path / SIMT).parent.mkdir(parents=True)
        (tmp_path / SIMT).write_text(text.replace(old, new))
        return subprocess.run(
            [build / "tests/emulated/emulate", "32", build / "attnjit", *CALL.split()],
            env=os.environ | {"CPATH": tmp_path, "ATTNJIT_CACHE_DIR": tmp_path / "cache"},
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )

    return run


@pytest.mark.parametrize(
    ("old", "new", "code", "words"),
    [
        ("#pragma once", "", 0, "matches the fp64 reference"),
        ("return j * row_lanes;", "return j;", *WRONG),
        ("    sync_block();\n    for (int term", "    for (int term", *WRONG),
        ("      }\n    }\n    sync_block();", "      }\n    }", *WRONG),
        ("0};\n    }\n    sync_block();", "0};\n      sync_block();\n    }", *STUCK),
    ],
    ids=["none", "layout", "barrier before reads", "barrier after reads", "divergent barrier"],
)
def test_a_fault_in_the_logic_is_reported(mutant, old, new, code, words):
    result = mutant(old, new)
    assert result.returncode == code, result.stdout
    assert words in result.stdout


def test_a_read_past_a_tensor_faults(mutant):
    assert mutant("key < tile_.sequence.kv_len ?", "true ?").returncode == -signal.SIGSEGV


def test_an_index_past_an_array_in_shared_memory_traps(mutant):
    assert mutant("storage_.v[term][column]", "storage_.v[term][column + 2]").returncode in TRAPPED
