"""activate() with DTensors, as the second of two ranks whose collectives do nothing."""

from functools import partial

import pytest
from device import DEVICE, EMULATED
from reference import distance, random, with_gradients

import attnjit

torch = pytest.importorskip("torch")
dtensor = pytest.importorskip("torch.distributed.tensor")
pytestmark = pytest.mark.usefixtures("gpu")

sdpa = torch.nn.functional.scaled_dot_product_attention


@pytest.fixture(scope="module")  # torch's caches would confuse two meshes that look alike.
def mesh():
    if not EMULATED and not torch.cuda.is_available():
        pytest.skip("no GPU")
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=1, world_size=2)
    yield dtensor.DeviceMesh(DEVICE, [0, 1])
    torch.distributed.destroy_process_group()


def sharded(mesh, axis, tensor):
    placement = dtensor.Replicate() if axis is None else dtensor.Shard(axis)
    return dtensor.DTensor.from_local(tensor, mesh, [placement], run_check=False)


@pytest.mark.parametrize(
    ("axis", "compiles"),
    [(None, False), (0, False), (1, False), pytest.param(1, True, marks=pytest.mark.full)],
)
def test_each_rank_attends_over_its_own_sequences_or_heads(mesh, axis, compiles, launches):
    inputs, upstream = [random(2, 2, 70, 64) for _ in range(3)], [random(2, 2, 70, 64)]
    wanted = with_gradients(sdpa, [tensor.double() for tensor in inputs], upstream)
    attend = torch.compile(lambda *x: sdpa(*x), backend="aot_eager") if compiles else sdpa

    def on_shards(*shards):
        out = attend(*map(partial(sharded, mesh, axis), shards))
        assert out.placements == sharded(mesh, axis, shards[0]).placements
        return out.to_local()

    with attnjit.activate():
        assert max(map(distance, with_gradients(on_shards, inputs, upstream), wanted)) < 0.01
    assert launches == {"forward": 1, "backward": 1}


@pytest.mark.skipif(torch.__version__ < "2.11", reason="torch itself may have no rule for it")
@torch.inference_mode()
def test_inference_mode(mesh, launches):
    q = random(2, 2, 72, 64)
    with attnjit.activate():
        found = sdpa(*[sharded(mesh, 1, q)] * 3)
    assert distance(found.to_local(), sdpa(*[q.double()] * 3)) < 0.01
    assert launches["forward"] == 1


@pytest.mark.parametrize("is_boolean", [False, True])
def test_a_whole_mask_is_cut_to_the_ranks_heads(mesh, is_boolean, launches):
    length = 70 if is_boolean else 72
    q, bias = random(2, 2, length, 64), random(1, 4, length, length) * 4
    mask, exact = (bias > 0, bias > 0) if is_boolean else (bias, bias.double())
    wanted = sdpa(*[q.double()] * 3, exact[:, 2:])
    with attnjit.activate():
        found = sdpa(*[sharded(mesh, 1, q)] * 3, sharded(mesh, None, mask))
    assert distance(found.to_local(), wanted) < 0.01
    assert launches["forward"] == 1


def test_sharded_sequences_stay_with_torch(mesh, launches, reasons, monkeypatch):
    # On the CPU, torch itself has no rule for such a call, or takes a minute to find one.
    monkeypatch.setattr("attnjit.integrations.pytorch.sdpa._torchs", lambda q, *_: q)
    q = sharded(mesh, 2, random(2, 2, 32, 64))
    with attnjit.activate():
        assert sdpa(q, q, q) is q
    assert launches["forward"] == 0
    assert "a DTensor's placement" in reasons[0]
