"""Two processes on one GPU, against plain attention over the whole sequences."""

import os
import subprocess
import sys
from datetime import timedelta
from functools import partial

import pytest
from reference import assert_accurate, plain, qkv, random, with_gradients

import attnjit

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("gpu")

# Each has the options of the call, those of plain attention, and each rank's queries and keys.
CASES = {
    "uneven shards": (
        {"causal": True},
        {"causal": True},
        [[*range(90)], [*range(90, 280)]],
        [[*range(170)], [*range(170, 320)]],
    ),
    "zigzag with a window": (
        {"causal": True, "window_size": (100, 0), "sharding": "zigzag"},
        {"causal": True, "left": 100},
        *[[[*range(80), *range(240, 320)], [*range(80, 240)]]] * 2,
    ),
    "no mask": ({}, {}, *[[[*range(160)], [*range(160, 320)]]] * 2),
}


def whole(case):
    """The same inputs and upstream gradients in every process."""
    q_len, kv_len = (sum(map(len, rows)) for rows in CASES[case][2:])
    torch.manual_seed(0)
    inputs = [*qkv(q_len, kv_len), random(4, dtype=torch.float32) + 3]
    return inputs, [random(2, q_len, 4, 64), random(2, 4, q_len)]


def attend(q, k, v, sinks, **options):
    return attnjit.context_parallel_attention(q, k, v, sinks=sinks, return_lse=True, **options)


def refused_field(*tensors, **options):
    with pytest.raises(attnjit.Error) as caught:
        attnjit.context_parallel_attention(*tensors, **options)
    return caught.value.field


def run_rank(rank, folder):
    options = {"rank": rank, "world_size": 2, "timeout": timedelta(seconds=120)}
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", **options)
    results = {}
    for case, (options, _, queries, keys) in CASES.items():
        (q, k, v, sinks), (d_out, d_lse) = whole(case)
        inputs = [q[:, queries[rank]], k[:, keys[rank]], v[:, keys[rank]], sinks]
        upstream = [d_out[:, queries[rank]], d_lse[..., queries[rank]]]
        results[case] = with_gradients(partial(attend, **options), inputs, upstream)
    results["refused"] = [
        refused_field(*qkv(), causal=rank == 0),
        refused_field(*qkv(dims=(64, 64 + 64 * rank))),
        refused_field(*qkv(150 + rank), sharding="zigzag"),
        refused_field(*qkv(), sharding="striped"),
        refused_field(*qkv(), sinks=random(3)),
    ]
    torch.save(results, f"{folder}/{rank}.pt")
    torch.distributed.destroy_process_group()


@pytest.fixture(scope="module")
def results():
    return []


@pytest.fixture
def ranks(results, tmp_path):
    """What each rank found. The processes run once, for all tests."""
    if not results:
        variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        commands = ([sys.executable, __file__, str(rank), tmp_path] for rank in range(2))
        processes = [subprocess.Popen(command, env=variables) for command in commands]
        failed = any([process.wait() for process in processes])
        results += [None if failed else torch.load(tmp_path / f"{rank}.pt") for rank in range(2)]
    assert all(results), "a rank failed"
    return results


@pytest.mark.parametrize("case", CASES)
def test_output_and_gradients_are_those_of_the_whole(ranks, case):
    _, options, queries, keys = CASES[case]
    *sharded, d_sinks = zip(*(found[case] for found in ranks), strict=True)
    found = [
        torch.cat(shards, 1)[:, torch.tensor(rows[0] + rows[1]).argsort()]
        for shards, rows in zip(sharded, (queries, queries, keys, keys), strict=True)
    ]

    def reference(q, k, v, sinks):
        return plain(q, k, v, sinks=sinks, **options)

    assert_accurate([*found, sum(d_sinks)], reference, *whole(case))


def test_one_ranks_mistake_raises_on_all(ranks):
    fields = ["causal", "v.shape", "q.shape[1]", "sharding", "sinks"]
    assert [found["refused"] for found in ranks] == [fields, fields]


def test_it_needs_a_process_group():
    assert refused_field(*qkv()) == "group"


if __name__ == "__main__":
    run_rank(int(sys.argv[1]), sys.argv[2])
