"""Races attnjit and PyTorch's backends on one call of a model."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import attnjit
from attnjit import _gpu
from call_cases import Call
from call_inputs import make_mask, make_sets
from measure import calls_in_graph, reason
from results import OURS, TORCH_BACKENDS, Entry, Row
from timing import Contender, race

MOST_MATH_SCORES = 2**29  # That backend stores them all, several times and in fp32.


@dataclass
class Attention:
    """One library's way to make a call. It keeps what its last call gave."""

    function: Callable[..., torch.Tensor]
    call: Call
    sets: list[list[torch.Tensor]]
    mask: torch.Tensor | None
    d_out: torch.Tensor
    results: list[torch.Tensor] = field(default_factory=list)  # The output, then the gradients.

    def __call__(self, number: int) -> torch.Tensor:
        call, mask = self.call, self.mask
        # Autograd ties a leaf to the stream of its first use, so a capture needs fresh ones.
        leaves = [
            x.detach().requires_grad_(call.trains) for x in self.sets[number % len(self.sets)]
        ]
        if mask is not None and call.bias and call.trains:
            mask = mask.detach().requires_grad_()
            leaves.append(mask)
        is_causal = call.causal and mask is None
        out = self.function(*leaves[:3], mask, call.dropout, is_causal, enable_gqa=call.group > 1)
        gradients = torch.autograd.grad(out, leaves, self.d_out) if call.trains else ()
        self.results = [out.detach(), *gradients]
        return self.results[0]

    def evidence(self, replay: Callable[[], object]) -> list[torch.Tensor]:
        """What the timed graph writes, as far as the libraries must agree on it."""
        for result in self.results:
            result.fill_(torch.nan)
        replay()
        if not self.call.dropout:
            return self.results
        # Each library drops other weights. That leaves the norms, and a call that drops none.
        whole = replace(self, call=replace(self.call, dropout=0.0))
        whole(0)
        return [*(result.float().norm() for result in self.results), *whole.results]


def _torchs(name: str, call: Call, *arguments: Any, enable_gqa: bool) -> torch.Tensor:
    backend = getattr(SDPBackend, TORCH_BACKENDS[name])
    if backend == SDPBackend.MATH and call.scores > MOST_MATH_SCORES:
        raise NotImplementedError("the scores would take too much memory")
    q, k, v, mask, dropout, is_causal = arguments
    if backend == SDPBackend.EFFICIENT_ATTENTION and enable_gqa:  # It has none, so models do this.
        k, v = (tensor.repeat_interleave(call.group, 1) for tensor in (k, v))
        enable_gqa = False
    with sdpa_kernel(backend):
        sdpa = torch.nn.functional.scaled_dot_product_attention
        return sdpa(q, k, v, mask, dropout, is_causal, enable_gqa=enable_gqa)


def _last_calls(attention: Attention, calls: int, divisor: int) -> Contender:
    """A part of the calls. It ends on the same set of inputs as they do, for the comparison."""
    count = math.ceil(calls / divisor)
    return Contender(lambda number: attention(calls - count + number), count)


def _distance(found: list[torch.Tensor], ours: list[torch.Tensor]) -> float | None:
    """The largest relative one, so that a small gradient cannot hide behind a large one."""
    pairs = ((a.float(), b.float()) for a, b in zip(found, ours, strict=True))
    largest = torch.stack([(a - b).norm() / b.norm() for a, b in pairs]).max().item()
    return largest if math.isfinite(largest) else None


def measure_call(
    area: str, call: Call, barred: dict[str, str], announce: Callable[[str | None], None]
) -> Row:
    """Raises where CUDA may be left unusable. The last library announced is then to blame."""
    torch.manual_seed(0)
    sets, mask = make_sets(call, _gpu.DEVICE_TYPE), make_mask(call, _gpu.DEVICE_TYPE)
    q = sets[0][0]
    d_out = q.new_empty(call.batch, call.q_len, call.heads, call.dims[1]).normal_().transpose(1, 2)
    calls = calls_in_graph(2 * call.scores * sum(call.dims), sum(x.nbytes for x in sets[0]))
    functions: dict[str, Callable[..., torch.Tensor]] = {OURS: attnjit.scaled_dot_product_attention}
    functions |= {name: partial(_torchs, name, call) for name in TORCH_BACKENDS}

    entries = []
    ready: dict[str, tuple[Attention, Contender]] = {}
    for library, function in functions.items():
        if library in barred:
            entries.append(Entry(library, "", absent=barred[library]))
            continue
        announce(library)
        attention = Attention(function, call, sets, mask, d_out)
        try:
            attention(0)
        except Exception as error:  # Each library has its own kinds.
            entries.append(Entry(library, "", absent=reason(error)))
        else:
            # The math backend is so slow that a full graph of it would take most of the run.
            is_math = TORCH_BACKENDS.get(library) == "MATH"
            ready[library] = attention, _last_calls(attention, calls, 16 if is_math else 1)
            ready[library][1].run()
        torch.cuda.synchronize()
    announce(None)

    race([contender for _, contender in ready.values()])
    ours = None
    for library, (attention, contender) in ready.items():
        evidence = attention.evidence(contender.run)
        ours = ours or evidence  # attnjit comes first.
        entries.append(Entry(library, "", 1 / contender.seconds(), _distance(evidence, ours)))
    return Row(area, call.name, "calls/s", entries)
