"""A mod is traced once, and a BlockMask converted once, yet no change goes unseen."""

import collections
import functools
import types
from dataclasses import dataclass

import pytest
from device import DEVICE
from flex_reference import assert_matches, blocks, calls, qkv  # noqa: F401

import attnjit

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("gpu")

GLOBALS = types.SimpleNamespace(factor=2.0)
FACTOR = 2.0


@pytest.fixture
def traces(monkeypatch):
    from attnjit._flex import mods

    made, trace = [], mods.trace
    monkeypatch.setattr(mods, "_traces", {})
    monkeypatch.setattr(mods, "trace", lambda *args: made.append(args[1]) or trace(*args))
    return made


def factor_of(score_mod, calls):
    """These mods only scale the scores."""
    attnjit.flex_attention(*qkv(8, 8), score_mod, scale=1.0)
    return calls[-1]["softmax_scale"]


@dataclass(slots=True)
class Slotted:
    factor: float


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.config = types.SimpleNamespace(factor=2.0)

    @property
    def factor(self):
        return self.config.factor

    def forward(self, score, *_):
        return score * self.factor


def times(factor, score, *_):
    return score * factor[0]


def global_factor():
    return FACTOR


def holders():
    """Functions that each make a fresh mod, and functions that change its factor from 2 to 3."""
    cell, items, named, slotted = 2.0, [2.0], {"a": [2.0]}, Slotted(2.0)
    first, second, third, arguments = Layer(), Layer(), Layer(), [2.0]
    chain = collections.ChainMap({"a": 2.0})
    cached = [functools.cache(lambda: 2.0), functools.cache(lambda: 3.0)]

    def set_cell():
        nonlocal cell
        cell = 3.0

    def setter(holder):
        return lambda: setattr(holder, "factor", 3.0)

    return {
        "cell": (lambda: lambda s, *_: s * cell, set_cell),
        "list": (lambda: lambda s, *_: s * items[0], lambda: items.insert(0, 3.0)),
        "dict": (lambda: lambda s, *_: s * named["a"][0], lambda: named.update(a=[3.0])),
        "default": (lambda: lambda s, *_, own=cell: s * own, set_cell),
        "global": (lambda: lambda s, *_: s * global_factor(), lambda: globals().update(FACTOR=3.0)),
        "attribute": (lambda: lambda s, *_: s * GLOBALS.factor, setter(GLOBALS)),
        "slot": (lambda: lambda s, *_: s * slotted.factor, setter(slotted)),
        "module": (lambda: first, setter(first.config)),
        "called module": (lambda: lambda *args: first(*args), setter(first.config)),
        "method": (lambda: second.forward, setter(second.config)),
        "getattr": (
            lambda: lambda s, *_: s * getattr(third, "FACTOR".lower()),
            setter(third.config),
        ),
        "library's object": (lambda: lambda s, *_: s * chain["a"], lambda: chain.update(a=3.0)),
        "cached": (lambda: lambda s, *_: s * cached[0](), lambda: cached.reverse()),
        "partial": (lambda: functools.partial(times, arguments), lambda: arguments.insert(0, 3.0)),
    }


@pytest.mark.parametrize("holder", list(holders()))
def test_a_fresh_function_is_traced_again_only_when_a_value_has_changed(holder, calls, traces):
    new_mod, change = holders()[holder]
    assert [factor_of(new_mod(), calls) for _ in range(3)] == [2, 2, 2]
    assert len(traces) == 1
    change()
    assert factor_of(new_mod(), calls) == 3


def test_what_only_the_forward_of_a_mods_module_reads_costs_no_trace(traces):
    class Attention(torch.nn.Module):
        factor, steps = 2.0, 0

        def forward(self, *inputs):
            self.steps += 1
            return attnjit.flex_attention(*inputs, lambda s, *_: s * self.factor)

    layer = Attention()
    for _ in range(3):
        layer(*qkv(8, 8))
    assert len(traces) == 1


def test_a_mod_that_sees_what_cannot_be_watched_is_traced_at_each_call(calls):
    factors = bytearray([2])
    for factors[0] in (2, 3):
        with pytest.warns(UserWarning, match="traced at each call.*bytearray"):
            assert factor_of(lambda s, *_: s * factors[0], calls) == factors[0]


def test_swapped_and_changed_tensors_need_no_new_trace(traces):
    first, second = (torch.randn(2, device=DEVICE) for _ in range(2))

    def score_mod(s, _b, h, _i, _j):
        return s * (2 * first)[h] + second[h] * s.abs()

    inputs = qkv()
    assert_matches(inputs, score_mod, backward=False)
    first, second = second, first
    assert_matches(inputs, score_mod, backward=False)
    first.add_(1)
    assert_matches(inputs, score_mod, backward=False)
    assert len(traces) == 1


def test_a_block_mask_is_converted_again_when_it_or_its_tensors_change(calls):
    width = torch.tensor(30, device=DEVICE)
    inputs, block_mask = qkv(), blocks(lambda b, h, i, j: (i - j).abs() < width)
    assert_matches(inputs, None, block_mask, backward=False)
    width -= 10
    assert_matches(inputs, None, block_mask, backward=False)
    width = torch.tensor(10, device=DEVICE)
    assert_matches(inputs, None, block_mask, backward=False)
    assert [call["window_size"] for call in calls] == [(29, 29), (19, 19), (9, 9)]
    block_mask.kv_num_blocks[..., 0] = 1
    assert_matches(inputs, None, block_mask, backward=False)
    block_mask.mask_mod = lambda b, h, i, j: (i + j) % 3 > 0
    assert_matches(inputs, None, block_mask, backward=False)


def test_nothing_keeps_a_mods_tensors_or_a_block_mask_alive():
    import gc

    from torch.multiprocessing.reductions import StorageWeakRef

    def run():
        seen = torch.ones(210, device=DEVICE, dtype=torch.bool)
        block_mask = blocks(lambda b, h, i, j: seen[j] & (i >= j))
        attnjit.flex_attention(*qkv(), None, block_mask)
        return [StorageWeakRef(x.untyped_storage()) for x in (seen, block_mask.kv_indices)]

    references = run()
    gc.collect()
    assert all(reference.expired() for reference in references)
