"""Races the libraries on one case."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from importlib import metadata
from typing import Any

import torch

import attnjit
from cases import Case, Suite
from inputs import Inputs, make_inputs
from peers import cudnn_frontend, flash4, flash_infer, pytorch
from results import IN_ANY_ORDER, OURS, PEERS, Entry, Results, Row
from timing import Attend, BackwardContender, Contender, EagerContender, race

FLOPS_PER_GRAPH = 2e12  # A few milliseconds, so that starting the graph does not count.
PACKAGES = ("nvidia-cudnn-frontend", "flash-attn-4", "nvidia-cutlass-dsl", "flashinfer-python")

Key = tuple[str, str]  # A library, and a way to call it.
Prepare = Callable[[Inputs], Attend]


def versions() -> dict[str, str]:
    found = {"torch": str(torch.__version__), "cuDNN": str(torch.backends.cudnn.version())}
    for package in PACKAGES:
        for installed in metadata.distributions(name=package):
            found.setdefault(package, installed.version)
    return found


def calls_in_graph(flops: int, moved_bytes: int) -> int:
    return min(64, int(FLOPS_PER_GRAPH / max(flops, 250 * moved_bytes)) + 1)


def reason(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def _own(inputs: Inputs, deterministic: bool) -> Attend:
    case = inputs.case
    options: dict[str, Any] = {
        "causal": case.causal,
        "window_size": (case.window - 1, 0) if case.window else (-1, -1),
        "softcap": case.softcap,
        "alibi_slopes": inputs.slopes,
    }
    attend: Callable[..., torch.Tensor] = attnjit.flash_attn_func
    if case.page:
        attend = attnjit.flash_attn_with_kvcache
        options |= {"block_table": inputs.table, "cache_seqlens": inputs.kv_lens}
    else:
        options["deterministic"] = deterministic
    return lambda call: attend(*inputs.qkv(call), **options)


def _forward_only(_: Inputs) -> Attend:
    raise NotImplementedError("it has no backward pass")


def _ways(case: Case, backward: bool, deterministic: bool) -> dict[Key, Prepare]:
    ways: dict[Key, Prepare] = {
        (OURS, ""): partial(_own, deterministic=deterministic),
        (IN_ANY_ORDER, ""): partial(_own, deterministic=False),
        (PEERS["flash2"], ""): pytorch.flash2,
        (PEERS["flash4"], ""): flash4.attention,
    }
    if case.window or case.softcap or case.alibi or case.page or case.bottom_right:
        ways[PEERS["cudnn"], "frontend"] = cudnn_frontend.forward
    else:
        ways[PEERS["cudnn"], "PyTorch"] = pytorch.cudnn
    if backward:
        ways[PEERS["flashinfer"], ""] = _forward_only
    elif case.decode:
        ways[PEERS["flashinfer"], "tensor cores"] = flash_infer.decode
        ways[PEERS["flashinfer"], "XQA"] = flash_infer.xqa
    else:
        ways[PEERS["flashinfer"], "prefill"] = flash_infer.prefill
    return ways


def measure(
    suite: Suite,
    case: Case,
    settings: Results,
    libraries: list[str],
    barred: dict[Key, str],
    announce: Callable[[Key | None], None],
) -> Row:
    """Raises where CUDA may be left unusable. The last key announced is then the one to blame."""
    torch.manual_seed(0)
    inputs = make_inputs(case, getattr(torch, settings.dtype), settings.scores)
    calls = calls_in_graph(case.flops, case.kv_bytes)
    if suite.backward:
        leaves = [tensor.requires_grad_() for tensor in inputs.qkv(0)]
        d_out = leaves[0].new_empty(*leaves[0].shape[:3], case.v_head_dim).normal_()

    entries = []
    field: dict[Key, Contender | EagerContender | BackwardContender] = {}
    for key, prepare in _ways(case, suite.backward, settings.deterministic).items():
        if key[0] not in libraries:
            continue
        if key in barred:
            entries.append(Entry(*key, absent=barred[key]))
            continue
        announce(key)
        try:
            attend = prepare(inputs)
            if suite.backward:
                field[key] = BackwardContender(attend, leaves, d_out)
            else:
                attend(0)
        except Exception as error:  # Each library has its own kinds.
            entries.append(Entry(*key, absent=reason(error)))
        else:
            # Not guarded, since a failed capture leaves torch's allocator and generator capturing.
            if not suite.backward:
                # cuDNN uploads its slopes in each call, and a replay gave wrong results.
                eager = case.alibi and key[0] == PEERS["cudnn"]
                field[key] = (EagerContender if eager else Contender)(attend, calls)
            field[key].run()
        torch.cuda.synchronize()
    announce(None)

    race(field.values())
    reference = None
    for key, contender in field.items():
        result = contender.fresh_result()
        reference = result if reference is None else reference  # attnjit comes first.
        distance = ((result - reference).norm() / reference.norm()).item()
        rate = suite.work(case) / contender.seconds()
        entries.append(Entry(*key, rate, distance if math.isfinite(distance) else None))
    return Row(suite.name, case.name, suite.unit, entries)
