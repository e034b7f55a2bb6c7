"""DTensors and the results of collectives, on a mesh of processes."""

import re
import subprocess
import sys
from datetime import timedelta
from functools import partial

import pytest
from device import DEVICE, EMULATED
from reference import distance, integers, random, with_gradients

import attnjit

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("gpu")

attend = partial(attnjit.flash_attn_func, causal=True, deterministic=True)
SIDE = 2 if EMULATED else 1  # Of the mesh. NCCL needs a GPU for each rank.


def compare(function, mesh, inputs, layouts, result_layout):
    """A layout has the axis that each axis of the mesh shards, or None for a plain tensor."""
    from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

    def placements(layout):
        return tuple(Replicate() if axis is None else Shard(axis) for axis in layout)

    def spread(tensor, layout):
        return tensor if layout is None else distribute_tensor(tensor, mesh, placements(layout))

    d_out = torch.randn_like(function(*inputs))
    wanted = with_gradients(function, inputs, [d_out])
    sharded = [spread(*pair) for pair in zip(inputs, layouts, strict=True)]
    found = with_gradients(function, sharded, [spread(d_out, result_layout)])
    assert found[0].placements == placements(result_layout)
    for ours, whole in zip(found, wanted, strict=True):
        assert distance(ours.full_tensor() if isinstance(ours, DTensor) else ours, whole) < 0.01


def tensors(kv_heads=2, batch=2):
    return [random(batch, 20, 4, 64), *random(2, batch, 30, kv_heads, 64)]


def by_batch_and_heads_with_no_traffic(mesh):
    from torch.distributed.tensor import Shard, distribute_tensor
    from torch.distributed.tensor.debug import CommDebugMode

    compare(attend, mesh, tensors(batch=3), [(0, 2)] * 3, (0, 2))
    q, k, v = (distribute_tensor(t, mesh, [Shard(0), Shard(2)]).requires_grad_() for t in tensors())
    with CommDebugMode() as traffic:
        attend(q, k, v).backward(q)
    assert traffic.get_total_counts() == 0


def with_a_shared_bias_and_sinks(mesh):
    def function(q, k, v, bias, sinks):
        return attend(q, k, v, bias=bias, sinks=sinks)

    inputs = [*tensors(), random(1, 4, 20, 30), random(4, dtype=torch.float32)]
    compare(function, mesh, inputs, [(0, 2), (0, 2), None, (None, None), None], (0, 2))


def with_one_kv_head_or_too_few(mesh):
    compare(attend, mesh, tensors(1), [(2, 2), (None, None), (None, None)], (2, 2))
    compare(attend, mesh, tensors(2), [(2, 2), (None, 2), (None, None)], (2, 0 if SIDE > 1 else 2))


def by_rows(mesh):
    compare(attend, mesh, tensors(), [(None, 1)] * 3, (None, 2))


def with_options_that_count_heads(mesh):
    compare(partial(attend, alibi_heads=4), mesh, tensors(4), [(2, 2)] * 3, (2, 2))
    by_head = partial(attend, mask_mod="return key >= 2 * head;")
    compare(by_head, mesh, tensors(), [(None, 2)] * 3, (None, 0))


def as_torch_does(mesh, wrap=lambda function: function):
    def function(q, k, v):
        return attnjit.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    inputs = [tensor.transpose(1, 2).contiguous() for tensor in tensors()]
    compare(wrap(function), mesh, inputs, [(0, 1)] * 3, (0, 1))


def compiled(mesh):
    as_torch_does(mesh, partial(torch.compile, fullgraph=True, backend="aot_eager"))


def with_dropout_that_differs_between_ranks(mesh):
    from torch.distributed.tensor import DTensor, Shard

    q, k, v = (DTensor.from_local(t, mesh, [Shard(0), Shard(2)]) for t in tensors())
    out = attnjit.flash_attn_func(q, k, v, 0.3).full_tensor()
    parts = [part for half in out.split(2) for part in half.split(4, 2)]
    assert len({part.float().sum().item() for part in parts}) == mesh.size()


def writing_a_cache(mesh):
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor

    def step(q, k_cache, v_cache, k, v):
        options = {"cache_seqlens": integers(7, 20), "return_softmax_lse": True}
        return *attnjit.flash_attn_with_kvcache(q, k_cache, v_cache, k, v, **options), k_cache

    inputs = [random(2, 1, 4, 64), *tensors()[1:], *random(2, 2, 1, 2, 64)]
    sharded = [distribute_tensor(t.clone(), mesh, [Replicate(), Shard(2)]) for t in inputs]
    for found, wanted in zip(step(*sharded), step(*inputs), strict=True):
        assert distance(found.full_tensor(), wanted) < 0.01


def deriving_a_block_mask(mesh):
    from torch.distributed.tensor import Shard, distribute_tensor

    derive = partial(attnjit.derive_block_mask, causal=True, block_mask_size=(8, 8))
    inputs = tensors()[:2]
    found = derive(*(distribute_tensor(t, mesh, [Shard(0), Shard(2)]) for t in inputs))
    assert torch.equal(found.full_tensor(), derive(*inputs))


def with_keys_that_are_still_arriving(mesh):
    from torch.distributed import _functional_collectives as collectives

    q, k, v = tensors()
    own = k.chunk(SIDE)[mesh.get_local_rank(0)].contiguous()
    gathered = collectives.all_gather_tensor(own, 0, (mesh, 0))
    assert type(gathered) is collectives.AsyncCollectiveTensor
    assert torch.equal(attend(q, gathered, v), attend(q, k, v))


CASES = [
    by_batch_and_heads_with_no_traffic,
    with_a_shared_bias_and_sinks,
    with_one_kv_head_or_too_few,
    by_rows,
    as_torch_does,
    with_keys_that_are_still_arriving,
]
SLOW_CASES = [
    writing_a_cache,
    deriving_a_block_mask,
    with_options_that_count_heads,
    compiled,
    with_dropout_that_differs_between_ranks,
]


def run_rank(rank, folder, cases):
    options = {"rank": rank, "world_size": SIDE**2, "timeout": timedelta(seconds=300)}
    backend = "gloo" if EMULATED else "nccl"
    torch.distributed.init_process_group(backend, f"file://{folder}/store", **options)
    mesh = torch.distributed.device_mesh.init_device_mesh(DEVICE, (SIDE, SIDE))
    torch.manual_seed(0)
    for case in cases:
        globals()[case](mesh)
        if rank == 0:
            print("passed", case, flush=True)
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize(
    "cases", [CASES, pytest.param(SLOW_CASES, marks=pytest.mark.full)], ids=["usual", "slow"]
)
def test_each_rank_attends_with_its_own_part(cases, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    names = [case.__name__ for case in cases]
    output = subprocess.check_output([sys.executable, __file__, tmp_path, *names], text=True)
    assert re.findall(r"passed (\w+)", output) == names


if __name__ == "__main__":
    import torch.distributed.tensor.debug  # Once, before the ranks fork.

    arguments = sys.argv[1], sys.argv[2:]
    if EMULATED:
        torch.multiprocessing.start_processes(run_rank, arguments, SIDE**2, start_method="fork")
    else:
        run_rank(0, *arguments)
