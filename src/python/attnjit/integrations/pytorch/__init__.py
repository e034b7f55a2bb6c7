"""attnjit behind torch's own attention, as kernels in torch's dispatcher.

torch's registry of FlashAttention implementations is meant for its flash operators, which get no
masked call, no fp32 and on Hopper few calls at all. So these kernels sit above torch's choice.
"""

from __future__ import annotations

import importlib
import importlib.util
import warnings
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch.nn import attention

from attnjit import _abi, _gpu
from attnjit._imports import after_import
from attnjit.integrations.pytorch import multihead, obstacles, sdpa, varlen

_NAME = "attnjit"


def install(undo: ExitStack) -> None:
    obstacles.forget()
    device = _gpu.DEVICE_TYPE.upper()
    _replace_sdpa(undo, device)
    _replace_dtensors_rule(undo)
    has_fast_path = multihead.OPERATOR.has_kernel_for_dispatch_key(
        getattr(torch.DispatchKey, device)
    )
    if has_fast_path and hasattr(torch.library, "get_kernel"):  # From torch 2.9.
        _replace_multihead(undo, device)
    if importlib.util.find_spec("torch.nn.attention.varlen"):  # From torch 2.10.
        _replace_varlen(undo, device)
    if hasattr(attention, "restore_flash_attention_impl"):  # From torch 2.11.
        _join_registry(undo)
    # torch.compile keys its caches by the graph before dispatch, which is the same either way.
    config = torch.compiler.config
    undo.callback(setattr, config, "cache_key_tag", config.cache_key_tag)
    config.cache_key_tag += f"+{_NAME}-{_abi.version()}"


def _library(undo: ExitStack, namespace: str) -> torch.library.Library:
    library = torch.library.Library(namespace, "IMPL")
    undo.callback(library._destroy)
    return library


def _replace_sdpa(undo: ExitStack, device: str) -> None:
    """Above autograd, so that the forward pass settles whose backward pass will run."""
    library, kernel = _library(undo, "aten"), torch.compiler.disable(sdpa.attention)
    library.impl(sdpa.OPERATOR, kernel, f"Autograd{device}")
    # Inference mode skips autograd. There, tracers and DTensor ask for a decomposition in Python.
    library.impl(sdpa.OPERATOR, kernel, device)
    sdpa.OPERATOR.py_impl(sdpa.TORCHS_KEY)(kernel)
    undo.callback(sdpa.OPERATOR._dispatch_cache.clear)
    undo.callback(sdpa.OPERATOR.py_kernels.pop, sdpa.TORCHS_KEY)


def _replace_dtensors_rule(undo: ExitStack) -> None:
    """In inference mode DTensor sees the call first, and the newest would gather its shards."""
    library = _library(undo, "aten")

    def rule(_class: type, _op: Any, _types: Any, args: Any, keywords: Any) -> Any:
        return sdpa.attention(*args, **(keywords or {}))

    def register() -> None:
        from torch.distributed.tensor import DTensor

        torch.library.register_torch_dispatch(sdpa.OPERATOR, DTensor, rule, lib=library)

    undo.callback(after_import("torch.distributed.tensor", register))


def _replace_multihead(undo: ExitStack, device: str) -> None:
    library = _library(undo, "aten")
    for key in (device, f"NestedTensor{device}"):
        torchs = torch.library.get_kernel(multihead.OPERATOR, key)
        kernel = torch.compiler.disable(partial(multihead.attention, torchs))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            library.impl(multihead.OPERATOR, kernel, key, with_keyset=True)


def _replace_varlen(undo: ExitStack, device: str) -> None:
    importlib.import_module("torch.nn.attention.varlen")  # It defines the operators.
    library = _library(undo, "torch_attn")
    for name in varlen.KERNELS:
        if hasattr(torch.ops.torch_attn, name):
            library.impl(name, torch.compiler.disable(partial(varlen.attention, name)), device)


def _join_registry(undo: ExitStack) -> None:
    """torch then names attnjit as its implementation, and ends it for another.

    One that is active already stays, to serve the calls that attnjit leaves.
    """
    if attention.current_flash_attention_impl() is not None:
        return
    handle = SimpleNamespace(remove=undo.close)

    def leave() -> None:
        handle.remove = lambda: None
        attention.register_flash_attention_impl(_NAME, register_fn=_activate_by_name)
        attention.restore_flash_attention_impl()

    attention.register_flash_attention_impl(_NAME, register_fn=lambda: handle)
    attention.activate_flash_attention_impl(_NAME)
    undo.callback(leave)


def _activate_by_name() -> None:
    from attnjit import activate

    activate()
