"""Lets vLLM's Python code run with none of its compiled parts, which fit one torch alone.

Import this before vllm. It keeps vLLM off the network, too. The stand-ins are plain torch, and
serve every attention backend alike.
"""

import dataclasses
import os
import sys
import types
from unittest import mock

os.environ.update(
    VLLM_NO_USAGE_STATS="1",
    DO_NOT_TRACK="1",
    HF_HUB_OFFLINE="1",
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
    NCCL_SOCKET_IFNAME="lo",
    VLLM_ENABLE_V1_MULTIPROCESSING="0",
    VLLM_USE_FLASHINFER_SAMPLER="0",
    VLLM_USE_DEEP_GEMM="0",
    VLLM_DEEP_GEMM_WARMUP="skip",
    VLLM_LOGGING_LEVEL="WARNING",
    TORCHINDUCTOR_COMPILE_THREADS="1",
)

import torch
from device import EMULATED

_EXTENSIONS = ("_C_stable_libtorch", "_moe_C_stable_libtorch", "vllm_flash_attn._vllm_fa2_C")
# The fusion passes name these as they are imported, and never run them here.
_NAMED_OPERATORS = """
    rms_norm fused_add_rms_norm rotary_embedding static_scaled_fp8_quant dynamic_scaled_fp8_quant
    dynamic_per_token_scaled_fp8_quant per_token_group_fp8_quant rms_norm_static_fp8_quant
    fused_add_rms_norm_static_fp8_quant rms_norm_dynamic_per_token_quant rms_norm_per_block_quant
    silu_and_mul_quant silu_and_mul_per_block_quant fused_qk_norm_rope
    silu_and_mul gelu_and_mul gelu_tanh_and_mul swigluoai_and_mul"""
_library = torch.library.Library("_C", "FRAGMENT")


class _Grammars(types.ModuleType):
    """A package for structured output, whose classes vLLM names in its annotations."""

    __path__ = ()

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return mock.MagicMock(name=name)


def _device_view(tensor):
    """Pinned memory can be addressed from the GPU."""
    if tensor.numel() == 0:
        return torch.empty_like(tensor, device="cuda")
    pinned = tensor if tensor.is_pinned() else tensor.pin_memory()
    size = pinned.untyped_storage().nbytes() - pinned.storage_offset() * pinned.element_size()
    layout = {"shape": (size,), "typestr": "|u1", "data": (pinned.data_ptr(), False), "version": 2}
    memory = types.SimpleNamespace(__cuda_array_interface__=layout, kept=pinned)
    view = torch.as_tensor(memory, device="cuda").view(pinned.dtype)
    return view.as_strided(pinned.shape, pinned.stride())


def _gather_latents(
    src_cache, dst, block_table, cu_seq_lens, token_to_seq, num_tokens, scale, seq_starts, **_
):
    sequence, page = token_to_seq[:num_tokens].long(), src_cache.shape[1]
    key = torch.arange(num_tokens, device=dst.device) - cu_seq_lens[sequence] + seq_starts[sequence]
    rows = src_cache[block_table[sequence, key // page].long(), key % page]
    dst[:num_tokens] = rows.float() * scale if rows.itemsize == 1 else rows


def _gather_scaled_latents(src_cache, dst, block_table, workspace_starts, seq_starts, **_):
    """From rows of 512 codes, a scale for each 128 of them, and 64 floats."""
    tokens = torch.arange(len(dst), device=dst.device)
    sequence = torch.bucketize(tokens, workspace_starts[1:], right=True)
    rows = torch.empty_like(src_cache[0, :1]).repeat(len(dst), 1)
    _gather_latents(
        src_cache, rows, block_table, workspace_starts, sequence, len(dst), 1, seq_starts
    )
    codes, scales, ropes = rows.tensor_split((512, 528), -1)
    scales = scales.view(torch.float32).repeat_interleave(128, -1)
    dst[:, :512] = codes.view(torch.float8_e4m3fn).float() * scales
    dst[:, 512:] = ropes.view(torch.bfloat16)


def _write_latents(latents, ropes, cache, slots, **_):
    """Padding goes to page 0, which vLLM gives to no request."""
    slots, page = slots.clamp(min=0), cache.shape[1]
    cache[slots // page, slots % page] = torch.cat([latents, ropes], -1)[: len(slots)].nan_to_num()


def _merge(output, prefix_output, prefix_lse, suffix_output, suffix_lse, output_lse=None, **_):
    lse = torch.logaddexp(prefix_lse, suffix_lse)
    parts = (prefix_output, prefix_lse), (suffix_output, suffix_lse)
    output.copy_(sum((out * (own - lse).exp().T[..., None]).nan_to_num() for out, own in parts))
    if output_lse is not None:
        output_lse.copy_(lse)


def _all_experts(block, x):
    """GPT-OSS's mixture, for a model whose tokens take every expert."""
    experts, router = block.experts.routed_experts, block.router
    shares = torch.nn.functional.linear(x, router.weight, router.bias).softmax(-1)
    hidden = torch.einsum("td,eid->tei", x, experts.w13_weight) + experts.w13_bias
    gate, up = hidden[..., 0::2].clamp(max=7), hidden[..., 1::2].clamp(-7, 7)
    hidden = (up + 1) * gate * (1.702 * gate).sigmoid()
    outs = torch.einsum("tei,edi->ted", hidden, experts.w2_weight) + experts.w2_bias
    return (outs * shares[..., None]).sum(1)


def _stand_in_for_extensions():
    for name in _EXTENSIONS:
        sys.modules[f"vllm.{name}"] = types.ModuleType(name)
    for name in ("xgrammar", "xgrammar.structural_tag", "xgrammar.openai_tool_call_schema"):
        sys.modules[name] = _Grammars(name)
    for name in ("llguidance", "llguidance.hf", "llguidance.torch"):
        sys.modules[name] = _Grammars(name)
    for name in _NAMED_OPERATORS.split():
        _library.define(f"{name}(Tensor(a!) x) -> ()")
    for name in ("fp8", "block_fp8", "fp4"):
        setattr(torch.ops._C, f"cutlass_scaled_mm_supports_{name}", lambda *_: False)
    torch.ops._C.cutlass_group_gemm_supported = lambda *_: False
    torch.ops._C.get_cuda_view_from_cpu_tensor = _device_view
    torch.ops._C.weak_ref_tensor = lambda tensor: tensor  # A strong one only costs memory.
    if not hasattr(torch.accelerator, "empty_host_cache"):
        torch.accelerator.empty_host_cache = lambda: None


def _emulate_platform():
    """A Hopper card whose tensors are the CPU's."""
    import vllm
    from vllm import platforms

    vllm._C_stable_libtorch = sys.modules["vllm._C_stable_libtorch"]
    from vllm.platforms.cuda import NonNvmlCudaPlatform

    class Emulated(NonNvmlCudaPlatform):
        device_type, dispatch_key, dist_backend = "cpu", "CPU", "gloo"
        get_device_capability = staticmethod(
            lambda *_, **__: platforms.interface.DeviceCapability(9, 0)
        )
        get_device_name = staticmethod(lambda *_: "NVIDIA H100")
        get_device_total_memory = staticmethod(lambda *_: 80 << 30)
        is_pin_memory_available = staticmethod(lambda: False)

    platforms._current_platform = Emulated()


def _stand_in_for_operators():
    from vllm import _custom_ops as ops
    from vllm.model_executor.models import registry

    registry._run_in_subprocess = lambda function: function()  # A new one would lack all this.
    ops.concat_and_cache_mla = _write_latents
    ops.gather_and_maybe_dequant_cache = _gather_latents
    ops.cp_gather_and_upconvert_fp8_kv_cache = _gather_scaled_latents
    from vllm.model_executor.layers.attention import mla_attention

    mla_attention.merge_attn_states = _merge


def engine_options(**changes):
    """Prepares for a whole engine on a GPU, and returns the keywords that it then needs."""
    from vllm.config.kernel import IrOpPriorityConfig
    from vllm.model_executor.models import gpt_oss
    from vllm.v1.worker import gpu_worker
    from vllm.v1.worker.gpu.model_runner import GPUModelRunner

    gpt_oss.MLPBlock.forward = _all_experts
    torch.ops._C_cuda_utils.get_max_shared_memory_per_block_device_attribute = lambda device: (
        torch.cuda.get_device_properties(device).shared_memory_per_block_optin
    )
    # These would spend minutes on compiling samplers that greedy decoding never uses.
    gpu_worker.kernel_warmup = gpu_worker.warmup_kernels = lambda *_, **__: None
    GPUModelRunner._dummy_sampler_run = lambda *_, **__: None
    native = {field.name: ["native"] for field in dataclasses.fields(IrOpPriorityConfig)}
    return {
        "kernel_config": {"enable_flashinfer_autotune": False, "ir_op_priority": native},
        "additional_config": {"gdn_prefill_backend": "triton"},
        "compilation_config": {"mode": 0, "custom_ops": ["none"], **changes},
    }


_stand_in_for_extensions()
if EMULATED:
    _emulate_platform()
_stand_in_for_operators()
