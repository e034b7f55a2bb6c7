#!/usr/bin/env python3
"""Times attnjit against the cuDNN and FlashAttention 2 kernels that PyTorch ships.

Run it as: PYTHONPATH=build/python tools/bench/compare.py
It prints a Markdown table of TFLOP/s, or of GB/s for decode, and exits 1 if attnjit's result
differs from a peer's.
"""

from __future__ import annotations

import argparse
import statistics
import warnings
from functools import partial

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right

import attnjit
from cases import BACKWARD, DECODE, PREFILL, Case
from timing import Attend, BackwardContender, Contender, race

PEERS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention 2": SDPBackend.FLASH_ATTENTION}
IN_ANY_ORDER = "attnjit, not deterministic"
FLOPS_PER_GRAPH = 2e12  # A few milliseconds, so that starting the graph does not count.
DECODE_BYTES = 180e6  # Three times the L2 cache, so that no call finds its keys there.
BACKWARD_WORK = 2.5  # Five products, where the forward pass has two.
AGREEMENT = 2e-2  # Relative distance. bf16 rounding alone gives about a tenth of it.


def peer(case: Case, backend: SDPBackend, sets: list[list[torch.Tensor]]) -> Attend:
    bottom_right = case.causal and case.q_len != case.kv_len
    if bottom_right and backend != SDPBackend.FLASH_ATTENTION:
        raise NotImplementedError("PyTorch gives only its flash kernel a bottom-right mask")

    def attend(call: int) -> torch.Tensor:
        with sdpa_kernel(backend):
            return torch.nn.functional.scaled_dot_product_attention(
                *(tensor.transpose(1, 2) for tensor in sets[call % len(sets)]),
                attn_mask=causal_lower_right(case.q_len, case.kv_len) if bottom_right else None,
                is_causal=case.causal and not bottom_right,
                enable_gqa=True,
            ).transpose(1, 2)

    return attend


def measure(
    case: Case, dtype: torch.dtype, backward: bool, deterministic: bool
) -> dict[str, float]:
    """The rate of each kernel that takes the case."""
    shapes = [
        (case.q_len, case.heads, case.head_dim),
        (case.kv_len, case.kv_heads, case.head_dim),
        (case.kv_len, case.kv_heads, case.v_head_dim),
    ]
    decode = case in DECODE
    sets = [
        [torch.randn(case.batch, *shape, device="cuda", dtype=dtype) for shape in shapes]
        for _ in range(int(DECODE_BYTES / case.kv_bytes) + 1 if decode else 1)
    ]
    calls = min(64, int(FLOPS_PER_GRAPH / max(case.flops, 250 * case.kv_bytes)) + 1)

    def own(deterministic: bool) -> Attend:
        attend = partial(attnjit.flash_attn_func, causal=case.causal, deterministic=deterministic)
        return lambda call: attend(*sets[call % len(sets)])

    def enter(attend: Attend) -> Contender | BackwardContender:
        if not backward:
            return Contender(attend, calls)
        leaves = [tensor.requires_grad_() for tensor in sets[0]]
        return BackwardContender(attend, leaves, leaves[0].detach()[..., : case.v_head_dim].clone())

    ours = enter(own(deterministic))
    field = {"attnjit": ours}
    if deterministic:
        field[IN_ANY_ORDER] = enter(own(deterministic=False))
    for name, backend in PEERS.items():
        try:
            field[name] = enter(peer(case, backend, sets))
        except RuntimeError:
            continue  # It lacks this case, and shows as a dash.

    race(field.values())
    result = ours.fresh_result()
    for name, contender in field.items():
        if not (contender.fresh_result() - result).norm() <= AGREEMENT * result.norm():
            raise SystemExit(f"{case.name}: attnjit differs from {name}")
    work = case.kv_bytes / 1e9 if decode else case.flops * (BACKWARD_WORK if backward else 1) / 1e12
    return {name: work / contender.seconds() for name, contender in field.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--decode", action="store_true", help="decode in place of prefill")
    kind.add_argument("--backward", action="store_true", help="the backward pass alone")
    parser.add_argument("--deterministic", action="store_true", help="with --backward, for attnjit")
    parser.add_argument("--match", default="", help="only cases whose name contains this")
    parser.add_argument("--dtype", choices=["bfloat16", "float16"], default="bfloat16")
    args = parser.parse_args()
    if args.deterministic and not args.backward:
        parser.error("--deterministic needs --backward, since the forward pass always is")
    cases = DECODE if args.decode else BACKWARD if args.backward else PREFILL
    cases = [case for case in cases if args.match in case.name]
    if not cases:
        parser.error(f"no case matches {args.match}")
    if not torch.cuda.is_available():
        raise SystemExit("the benchmark needs a GPU")
    warnings.simplefilter("ignore")  # torch explains at length why a peer lacks a case.

    versions = f"torch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    print(f"{torch.cuda.get_device_name()}, {args.dtype}, {versions}\n")
    others = [*PEERS, IN_ANY_ORDER] if args.deterministic else [*PEERS]
    names = ["attnjit", *others]
    print("| Case |", " | ".join(names), "| Over cuDNN |\n|" + "---|" * (len(names) + 2))
    ratios: dict[str, list[float]] = {peer: [] for peer in others}
    for case in cases:
        rates = measure(case, getattr(torch, args.dtype), args.backward, args.deterministic)
        for peer in ratios.keys() & rates.keys():
            ratios[peer].append(rates["attnjit"] / rates[peer])
        cells = [f"{rates[name]:.0f}" if name in rates else "-" for name in names]
        lead = f"{ratios['cuDNN'][-1]:.2f}" if "cuDNN" in rates else "-"
        print("|", " | ".join([case.name, *cells, lead]), "|", flush=True)
    for peer, values in ratios.items():
        if values:
            mean, worst = statistics.geometric_mean(values), min(values)
            print(
                f"\nOver {peer}: geometric mean {mean:.2f}, worst {worst:.2f}, {len(values)} cases"
            )


if __name__ == "__main__":
    main()
