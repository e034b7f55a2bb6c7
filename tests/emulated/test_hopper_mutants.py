"""The emulator catches each kind of fault that is put into a Hopper kernel on purpose."""

import re

import pytest

PREFILL = "--q-len 128 --kv-len 700 --heads 2"
WIDENED = f"{PREFILL} --kv-dtype int8"
GATHERED = f"{PREFILL} --layout paged --page-size 1"
BACKWARD = "--q-len 200 --kv-len 500 --heads 2 --head-dim 32 --backward"
# CTAs race only for the first partial dQ of each tile, so this has many tiles.
CONTENDED = "--q-len 700 --kv-len 512 --heads 2 --head-dim 32 --backward"

TILE = "arch/sm90/shared_tile.hpp"
STORAGE = "kernels/hopper/storage.hpp"
PRODUCTS = "kernels/hopper/products.hpp"
LOCKSTEP = "kernels/hopper/backward/lockstep.hpp"
REDUCER = "kernels/hopper/backward/dq_reducer.hpp"

WRONG = "DIFFER"
UNFENCED = "a thread wrote to shared address .* TMA or wgmma"
# What a race leads to depends on who wins it.
RACE = f"{WRONG}|{UNFENCED}|threads wait for others|one arrival too many"


@pytest.fixture
def mutant(run_mutant):
    def check(call, header, old, new, expected, code=1):
        arguments = f"run --check --family hopper --batch 1 {call}"
        # Only some orders of the CTAs lose a race between them.
        for seed in range(8 if call == CONTENDED and code != 0 else 1):
            result = run_mutant("sm_90a", arguments, header, old, new, seed)
            if result.returncode != 0:
                break
        assert re.search(expected, result.stdout), result.stdout
        assert result.returncode == code, result.stdout
        return result.stdout

    return check


@pytest.mark.parametrize("call", [PREFILL, WIDENED, GATHERED, BACKWARD, CONTENDED])
def test_the_calls_match_with_no_fault(mutant, call):
    mutant(call, TILE, "#pragma once", "#pragma once\n", "matches the fp64 reference", code=0)


def test_a_deadlock_names_the_barrier_of_each_warp(mutant):
    old = "sharing_warps : loads, consumer_warps);"
    report = mutant(
        PREFILL, STORAGE, old, "sharing_warps : loads, consumer_warps + 1);", "never come"
    )
    loader = r"warp 11: 1 lane waits for mbarrier \d+ at 0x\w+, whose phase 0 lacks 1 of 9 arrivals"
    assert re.search(loader, report)
    for warp in range(8):
        assert re.search(
            f"block 0, warp {warp}: 32 lanes wait for (mbarrier|named barrier)", report
        )


BARRIERS = {
    "too few arrivals": (
        PREFILL,
        STORAGE,
        "loads, consumer_warps);",
        "loads, consumer_warps - 1);",
        RACE,
    ),
    "too many bytes": (
        PREFILL,
        TILE,
        "rows * loaded_bytes);",
        "rows * loaded_bytes + 16);",
        "and 16 bytes",
    ),
    "too few bytes": (PREFILL, TILE, "(rows * loaded_bytes)", "(rows * row_bytes)", RACE),
    "no initialisation": (
        PREFILL,
        STORAGE,
        "q_barriers.init(1, scoring_warps);",
        "",
        "no initialised",
    ),
    "nobody starts the ping-pong": (
        PREFILL,
        "kernels/hopper/ping_pong.hpp",
        "if (warpgroup == Traits::warpgroups - 1) pass();",
        "",
        "named barrier 1, which has 128 of its 256 threads",
    ),
    "warpgroups do not meet": (BACKWARD, LOCKSTEP, "sync_consumers();", "", RACE),
    "no wait for the other warpgroup's dS": (
        f"{BACKWARD.replace('32', '72')} --softcap 5",
        "kernels/hopper/backward/staggered.hpp",
        "score_ring(step).wait()",
        "score_ring(step).front()",
        RACE,
    ),
    "too many registers": (
        PREFILL,
        "kernels/hopper/forward.hpp",
        "grow_registers<Registers>",
        "grow_registers<Registers + 8>",
        "other warps to free",
    ),
}

WAITS = {
    "no wait for a load": (PREFILL, PRODUCTS, "& v = v_.wait();", "& v = v_.front();", RACE),
    "no wait for a free slot": (
        PREFILL,
        "kernels/hopper/pipeline.hpp",
        "barriers_.empty[stage()].wait(lap() ^ 1);",
        "",
        RACE,
    ),
    "a product too few": (PREFILL, PRODUCTS, "wgmma_wait<0>(o.", "wgmma_wait<1>(o.", WRONG),
    "a slot freed early": (
        PREFILL,
        PRODUCTS,
        "wgmma_wait<Later>(sums(s));\n    release(s, last_of_tile);",
        "release(s, last_of_tile);\n    wgmma_wait<Later>(sums(s));",
        WRONG,
    ),
    "no commit": (PREFILL, PRODUCTS, "keys(i));\n    wgmma_commit();", "keys(i));", WRONG),
    "no register fence": (
        PREFILL,
        PRODUCTS,
        "wgmma_begin();\n    Wgmma::assign",
        "Wgmma::assign",
        "no wgmma.fence",
    ),
    "no proxy fence": (
        WIDENED,
        "arch/sm90/rewrite.hpp",
        "load(i);\n  }\n  fence_async_proxy();",
        "load(i);\n  }",
        UNFENCED,
    ),
    "no wait for gathered rows": (
        GATHERED,
        "kernels/hopper/producer.hpp",
        "ready.arrive_after_copies();",
        "ready.arrive();",
        RACE,
    ),
    "no wait for a store to read": (BACKWARD, REDUCER, "wait_until_read();", "", RACE),
    "no wait for a store to write": (CONTENDED, REDUCER, "wait_until_written();", "", WRONG),
    "no wait for another CTA": (
        CONTENDED,
        REDUCER,
        "wait_for_count(destination.semaphore, first_stored);",
        "",
        WRONG,
    ),
}

LAYOUTS = {
    "a descriptor's swizzle": (
        PREFILL,
        TILE,
        "u64{1} << 62",
        "u64{2} << 62",
        f"{WRONG}|{UNFENCED}",
    ),
    "a descriptor's stride": (PREFILL, TILE, "u64{1024 / 16}", "u64{512 / 16}", WRONG),
    "a descriptor's leading offset": (
        PREFILL,
        TILE,
        "(offset, chunk_bytes)",
        "(offset, 1024)",
        WRONG,
    ),
    "the threads' swizzle": (WIDENED, TILE, "index ^ row % 8U", "index ^ row % 4U", WRONG),
    "padding that is not cleared": (
        f"{PREFILL} --head-dim 40",
        "kernels/hopper/forward.hpp",
        "storage.clear_padding();",
        "",
        WRONG,
    ),
    "a copy's axes": (
        PREFILL,
        "arch/sm90/tma.hpp",
        "{%3, %4, %5, %6}], [%2];",
        "{%3, %5, %4, %6}], [%2];",
        WRONG,
    ),
    "stmatrix's transpose": (
        BACKWARD,
        "arch/sm90/shared_moves.hpp",
        "stmatrix.sync.aligned.m8n8.x4.shared",
        "stmatrix.sync.aligned.m8n8.x4.trans.shared",
        WRONG,
    ),
}


@pytest.mark.parametrize("fault", BARRIERS)
def test_a_wrong_barrier_is_reported(mutant, fault):
    mutant(*BARRIERS[fault])


@pytest.mark.parametrize("fault", WAITS)
def test_a_missing_wait_or_fence_is_reported(mutant, fault):
    mutant(*WAITS[fault])


@pytest.mark.parametrize("fault", LAYOUTS)
def test_a_wrong_layout_is_reported(mutant, fault):
    mutant(*LAYOUTS[fault])


def test_an_unknown_instruction_is_named(mutant):
    old = "mbarrier.init.shared::cta"
    expected = "the emulator lacks the instruction mbarrier.inval.shared::cta.b64"
    mutant(PREFILL, "arch/sm90/sync.hpp", old, "mbarrier.inval.shared::cta", expected)
