"""What has a gradient, and the autograd function of eager calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch.autograd import forward_ad

from attnjit import _abi
from attnjit._abi import Error
from attnjit._call import MOD_INPUT, Call, text
from attnjit._fields import DIFFERENTIABLE, DTYPES, FORWARD_ONLY, RETURNED
from attnjit._launch import Results, Upstream, result_names
from attnjit._options import is_mapping
from attnjit._tensors import is_torch, no_gradient, require_no_tangent
from attnjit._torch import launch, ops, tracing

BackwardPass: TypeAlias = Callable[[Call, Upstream, list[str]], Sequence[Any]]

_QKV = ["q", "k", "v"]
# The library's answers are kept in tables because torch.compile cannot trace a call to it.
_WITHOUT_GRADIENTS = tuple(
    getattr(torch, name)
    for name in DTYPES
    if _abi.is_quantised(name) and _abi.training_refusal(name)
)
_DERIVATIVE_REFUSALS = {
    (has_mod, has_derivative): _abi.training_refusal(
        has_score_mod=has_mod, has_derivative=has_derivative
    )
    for has_mod in (False, True)
    for has_derivative in (False, True)
}
# The usual types in a call, of which `isinstance` takes long to say that they are not tensors.
_NO_TENSORS = (type(None), float, bool, tuple, int)
_OR_NO_GRAD = "or call under torch.no_grad()"
_FORWARD_ONLY_REMEDY = f"such a call has no gradients; leave it out, {_OR_NO_GRAD}"
_DESCALES = ("q_descale", "k_descale", "v_descale", "out_descale")


def any_requires_grad(call: Call) -> bool:
    for value in call.values():
        kind = type(value)
        is_tensor = kind is torch.Tensor or (
            kind not in _NO_TENSORS and isinstance(value, torch.Tensor)
        )
        if is_tensor and value.requires_grad:
            return True
    mod_inputs = call.get("mod_inputs")
    return mod_inputs is not None and is_mapping(mod_inputs) and any_requires_grad(mod_inputs)


def require_no_tangents(call: Call) -> None:
    """The result would have no tangent, which autograd takes for a derivative of zero."""
    if forward_ad._current_level < 0:
        return
    for name, tensor in tensors_of(call).items():
        require_no_tangent(name, tensor)


def tensors_of(call: Call) -> dict[str, torch.Tensor]:
    """By their names in errors, with those among the mods' inputs."""
    inputs = call["mod_inputs"] if is_mapping(call.get("mod_inputs")) else {}
    values = {**call, **{f"mod_inputs[{name!r}]": value for name, value in inputs.items()}}
    return {name: value for name, value in values.items() if isinstance(value, torch.Tensor)}


def differentiable(call: Call) -> Call:
    """The call to keep for the backward pass. What that pass would refuse is refused now."""
    kept = {**call, "out_dtype": None}
    for name, value in call.items():
        if type(value) in _NO_TENSORS or name in DIFFERENTIABLE:
            continue
        if name in FORWARD_ONLY:
            raise Error("unsupported", name, "given", _FORWARD_ONLY_REMEDY)
        if isinstance(value, torch.Tensor) and value.requires_grad:
            raise no_gradient(name)
    if mod_inputs := call.get("mod_inputs"):
        for name, value in mod_inputs.items():
            if isinstance(value, torch.Tensor) and value.requires_grad:
                _require_statement(name, call.get("score_mod_derivative"))
    for name in ("q", "k", "v"):
        if isinstance(call[name], torch.Tensor) and call[name].dtype in _WITHOUT_GRADIENTS:
            remedy = f"8 bits have no gradients; use 16 or 32, {_OR_NO_GRAD}"
            raise Error("unsupported", f"{name}.dtype", call[name].dtype, remedy)
    for name in _DESCALES:
        if name in call and call[name] is not None:
            raise Error("unsupported", name, "given", _FORWARD_ONLY_REMEDY)
    out_dtype = call.get("out_dtype")
    if out_dtype is not None and out_dtype != call["q"].dtype:
        remedy = f"make it the dtype of q, {_OR_NO_GRAD}"
        raise Error("unsupported", "out_dtype", out_dtype, remedy)
    mod, derivative = call.get("score_mod"), call.get("score_mod_derivative")
    if refusal := _DERIVATIVE_REFUSALS[mod is not None, derivative is not None]:
        text("score_mod", "" if mod is None else mod)
        code, field, value, remedy = refusal
        raise Error(code, field, value, f"{remedy}, {_OR_NO_GRAD}")
    return kept


def no_second_derivative() -> Error:
    remedy = "attention has no second derivative; leave it False, or detach the gradients"
    return Error("unsupported", "create_graph", True, remedy)


def _require_statement(name: str, derivative: object) -> None:
    statement = f"{name}.derivative("
    if not isinstance(derivative, str) or statement not in derivative:
        remedy = f'add "{statement}...) += ...;" to score_mod_derivative, detach it, {_OR_NO_GRAD}'
        raise Error("unsupported", f"mod_inputs[{name!r}].requires_grad", True, remedy)


def upstream_of(
    out: torch.Tensor, lse: torch.Tensor, d_out: torch.Tensor | None, d_lse: torch.Tensor | None
) -> Upstream:
    require_no_tangents({"d_out": d_out, "d_lse": d_lse})
    return Upstream(out, lse, torch.zeros_like(out) if d_out is None else d_out, d_lse)


def backward_pass(call: Call, upstream: Upstream, wanted: list[str]) -> list[torch.Tensor]:
    """That of an eager call. With create_graph, the operator records that it has no derivative."""
    is_traced = torch.is_grad_enabled() or tracing.is_gradient_traced(upstream)
    return (ops.backward if is_traced else launch.backward)(call, upstream, wanted)


def of_inputs(
    run: BackwardPass, call: Call, names: Sequence[str], needed: Sequence[bool], upstream: Upstream
) -> list[torch.Tensor | None]:
    """What autograd wants for the tensors of these names."""
    if names == _QKV:
        return [*run(call, upstream, [])]
    wanted = [
        name
        for name, is_needed in zip(names, needed, strict=True)
        if is_needed and (name in DIFFERENTIABLE[3:] or name.startswith(MOD_INPUT))
    ]
    by_name = dict(zip((*_QKV, *wanted), run(call, upstream, wanted), strict=True))
    return [by_name.get(name) for name in names]


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, how: tuple[Call, list[str], BackwardPass], *tensors: torch.Tensor) -> Any:
        call, names, _ = ctx.how = how
        ctx.returns_lse = returns_lse = call.get("return_lse")
        call["return_lse"] = True
        out, lse, *others = launch.forward(call).values()
        # Only saved tensors can be dropped by a checkpoint, and are watched for changes.
        for name in ("out", *names):
            call.pop(name, None)
        ctx.save_for_backward(out, lse, *tensors)
        if not (returns_lse or others):
            return out  # Autograd takes microseconds over each further output.
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*others)
        return (out, lse, *others) if returns_lse else (out, *others)

    @staticmethod
    def backward(ctx: Any, d_out: torch.Tensor | None, *d_others: torch.Tensor | None) -> Any:
        options, names, run = ctx.how
        out, lse, *tensors = ctx.saved_tensors
        call = options.copy()
        for name, tensor in zip(names, tensors, strict=True):
            if not name.startswith(MOD_INPUT):
                call[name] = tensor
        upstream = upstream_of(out, lse, d_out, d_others[0] if ctx.returns_lse else None)
        return None, *of_inputs(run, call, names, ctx.needs_input_grad[1:], upstream)


def forward_with_autograd(call: Call, run: BackwardPass = backward_pass) -> Results:
    """The call must be one that `differentiable` would take, and is used up."""
    names, tensors = [], []
    for name, value in call.items():
        kind = type(value)
        is_tensor = kind is torch.Tensor or (kind not in _NO_TENSORS and is_torch(value))
        if is_tensor and name != "out":
            names.append(name)
            tensors.append(value)
    if mod_inputs := call.get("mod_inputs"):
        for name, value in mod_inputs.items():
            if is_torch(value):
                names.append(MOD_INPUT + name)
                tensors.append(value)
    fields = ["out"] if RETURNED.keys().isdisjoint(call) else result_names(call)
    results = _Attention.apply((call, names, run), *tensors)
    return {"out": results} if len(fields) == 1 else dict(zip(fields, results, strict=True))
