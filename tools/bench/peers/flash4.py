"""FlashAttention 4, from the package flash-attn-4."""

from __future__ import annotations

from functools import partial
from typing import Any

from inputs import Inputs
from timing import Attend


def _alibi(heads: int) -> Any:
    """It has none built in. Computing the slope spares it a load and its checks of the indices."""
    from cutlass import Float32, cute

    exponent = -8 / heads

    def biased(score: Any, _batch: Any, head: Any, q_idx: Any, kv_idx: Any, **_unused: Any) -> Any:
        slope = cute.math.exp2((head + 1).to(Float32) * exponent, fastmath=True)
        return score + slope * (kv_idx - q_idx).to(Float32)

    return biased


def attention(inputs: Inputs) -> Attend:
    from flash_attn.cute import flash_attn_func, flash_attn_varlen_func

    case = inputs.case
    function = flash_attn_func
    if case.page:
        function = partial(
            flash_attn_varlen_func, page_table=inputs.table, seqused_k=inputs.kv_lens
        )
    options = {
        "causal": case.causal,
        "window_size": (case.window - 1, 0) if case.window else (None, None),
        "softcap": case.softcap,
        "score_mod": _alibi(case.heads) if case.alibi else None,
        "num_splits": 0 if case.decode else 1,  # 0 lets it choose.
    }
    return lambda call: function(*inputs.qkv(call), **options)[0]
