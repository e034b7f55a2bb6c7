"""Lets SGLang run on torch and Triton alone, and keeps it on this machine. Import this first."""

import os
import pkgutil
from types import SimpleNamespace
from unittest.mock import MagicMock

import absent_packages
from device import EMULATED

os.environ.update(
    DO_NOT_TRACK="1",
    GLOO_SOCKET_IFNAME="lo",
    HF_HUB_OFFLINE="1",
    NCCL_SOCKET_IFNAME="lo",
    SGLANG_HOST_IP="127.0.0.1",
    SGLANG_ENABLE_JIT_DEEPGEMM="0",
    SGLANG_FORCE_FUSED_OP_BACKEND="torch",
    SGLANG_IS_FLASHINFER_AVAILABLE="0",
    SGLANG_SKIP_SGL_KERNEL_VERSION_CHECK="1",
    SGLANG_UNIFIED_RADIX_TREE_CORE_BACKEND="python",
    TORCHDYNAMO_DISABLE="1",
    TRITON_INTERPRET="1" if EMULATED else "0",
)
absent_packages.stand_in()

from sglang.kernels.jit import utils as jit

JIT_KERNELS = {}


def load_jit(name, *_, **__):
    """SGLang would compile it with nvcc. Where this fails, most callers have another way."""
    if name not in JIT_KERNELS:
        raise NotImplementedError(f"the kernel {name} has no stand-in")
    return SimpleNamespace(**JIT_KERNELS[name])


jit.load_jit = load_jit


def gpt_oss_experts(layer, x, routing, config):
    """Every expert takes every token. SGLang's plain version asks the host, which no graph can."""
    weights, chosen, _ = routing
    gate_up = (x @ layer.w13_weight.mT + layer.w13_weight_bias[:, None]).to(x.dtype)
    gate, up = gate_up.clamp(max=config.gemm1_clamp_limit).unflatten(2, (-1, 2)).unbind(3)
    hidden = (
        gate * (config.gemm1_alpha * gate).sigmoid() * (up.clamp(-config.gemm1_clamp_limit) + 1)
    )
    outputs = hidden @ layer.w2_weight.mT + layer.w2_weight_bias[:, None]
    shares = weights.new_zeros(len(x), len(outputs)).scatter_(1, chosen.long().clamp(0), weights)
    return (shares.T[..., None] * outputs).sum(0).to(x.dtype)


def for_a_whole_engine(model_modules):
    """It imports only these of its hundreds of models."""
    import sglang.srt.models
    from sglang.kernels.ops.attention.merge_state import merge_state_triton
    from sglang.kernels.ops.gemm import fused_a_gemm
    from sglang.kernels.ops.speculative import spec_tree
    from sglang.srt.layers.dual_gemm import DualGemm
    from sglang.srt.layers.moe import fused_moe_native

    models = {module.name for module in pkgutil.iter_modules(sglang.srt.models.__path__)}
    os.environ["SGLANG_DISABLED_MODEL_ARCHS"] = ",".join(models - set(model_modules))
    fused_moe_native.moe_forward_native = gpt_oss_experts
    DualGemm._select_mode = lambda *_: None
    fused_a_gemm.fused_a_gemm_weight_eligible = lambda *_, **__: False
    JIT_KERNELS["sampling_argmax"] = {"argmax": lambda logits, out, _: out.copy_(logits.argmax(-1))}
    JIT_KERNELS["speculative_tree"] = {
        "build_tree_kernel_efficient": spec_tree.sgl_build_tree_kernel_triton,
        "verify_tree_greedy": spec_tree.verify_tree_greedy_triton,
    }
    absent_packages.FUNCTIONS.update(
        {
            "sgl_kernel.merge_state_v2": merge_state_triton,
            "sgl_kernel.utils.is_arch_support_pdl": lambda: False,
            "sgl_kernel.weak_ref_tensor": lambda tensor: tensor,  # It only costs memory.
            # The parsers of tool calls make their grammars on import.
            "jsonschema.": MagicMock(),
            "xgrammar.": MagicMock(),
        }
    )
