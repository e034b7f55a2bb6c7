"""The emulator catches each kind of fault that is put into a kernel on purpose."""

import signal

import pytest

SIMT = "kernels/simt/products.hpp"
SIMT_LOOP = "kernels/simt/forward.hpp"
CALL = "run --batch 1 --q-len 70 --kv-len 200 --heads 2 --head-dim 40 --dtype fp16 --check"
WRONG = 1, "DIFFERS from"
STUCK = 1, "threads wait for others"
TRAPPED = {-signal.SIGILL, -signal.SIGTRAP}


@pytest.fixture
def mutant(run_mutant):
    def run(old, new, header=SIMT, target="sm_89"):
        family = "simt" if header in (SIMT, SIMT_LOOP) else "warp"
        return run_mutant(target, f"{CALL} --family {family}", header, old, new)

    return run


@pytest.mark.parametrize(
    ("old", "new", "code", "words"),
    [
        ("#pragma once", "", 0, "matches the fp64 reference"),
        ("return j * row_lanes;", "return j;", *WRONG),
        ("    sync_cta();\n    for (int term", "    for (int term", *WRONG),
        ("      }\n    }\n    sync_cta();", "      }\n    }", *WRONG),
        ("    for (int term", "    if (thread_index()) sync_cta();\n    for (int term", *STUCK),
    ],
    ids=["none", "layout", "barrier before reads", "barrier after reads", "divergent barrier"],
)
def test_a_fault_in_the_logic_is_reported(mutant, old, new, code, words):
    result = mutant(old, new)
    assert result.returncode == code, result.stdout
    assert words in result.stdout


def test_a_read_past_a_tensor_faults(mutant):
    result = mutant("= key < tile_.sequence.kv_len", "= true", SIMT_LOOP)
    assert result.returncode == -signal.SIGSEGV


def test_an_index_past_an_array_in_shared_memory_traps(mutant):
    assert mutant("rows_[term][column]", "rows_[term][column + 2]").returncode in TRAPPED


@pytest.mark.parametrize(
    ("target", "unit", "old", "new"),
    [
        ("sm_70", "nvidia/volta_unit", "(i / 2 * 8 ^ left())", "(i / 2 * 8)"),
        (
            "sm_75",
            "nvidia/ampere_unit",
            "{rows.z, rows.w}, columns.y",
            "{rows.z, rows.w}, columns.z",
        ),
        ("sm_80", "nvidia/ampere_unit", "load<false>(tile, key,", "load<true>(tile, key,"),
        ("gfx90a", "amd/unit", "group() * slots;", "(group() ^ 1) * slots;"),
        ("gfx942", "amd/unit", "values.odd, p", "values.even, p"),
        ("gfx950", "amd/cdna4_unit", "key + patch_size, column", "key, column"),
        ("gfx1100", "amd/unit", "low_halves(even, odd)", "low_halves(odd, even)"),
        ("gfx1201", "amd/unit", "2 * Patch::first_row()", "Patch::first_row() / 2 * 2"),
    ],
)
def test_a_wrong_layout_is_reported(mutant, target, unit, old, new):
    result = mutant(old, new, f"arch/{unit}.hpp", target)
    assert result.returncode == WRONG[0], result.stdout
    assert WRONG[1] in result.stdout


@pytest.mark.parametrize(
    ("target", "old", "new", "code", "words"),
    [
        ("sm_80", "#pragma once", "", 0, "matches the fp64 reference"),
        ("gfx942", "#pragma once", "", 0, "matches the fp64 reference"),
        ("sm_80", "v_copy_.finish(v(index));", "", *WRONG),
        ("gfx942", "(v(index));\n        sync_cta();", "(v(index));", *WRONG),
    ],
    ids=["none on NVIDIA", "none on AMD", "wait for a copy", "barrier"],
)
def test_a_fault_in_the_warp_loop_is_reported(mutant, target, old, new, code, words):
    result = mutant(old, new, "kernels/warp/loop.hpp", target)
    assert result.returncode == code, result.stdout
    assert words in result.stdout
