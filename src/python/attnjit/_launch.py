"""The way from a call to the library, for the arrays of any framework."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from attnjit import _abi
from attnjit._abi import AlreadyRead, Error, Reader
from attnjit._call import (
    MOD_INPUT,
    PLACES,
    WRITES,
    Call,
    describe,
    describe_both,
    plainer_forms,
    tensor_named,
    written_names,
)
from attnjit._fields import RETURNED, BackwardArgs, ForwardArgs
from attnjit._tensors import extent

# A call's results by the names of their fields: "out", then those of RETURNED that it asks for.
Results = dict[str, Any]

_AXES = {"batch": 0, "heads": -2, "q_len": -3}  # Where q has each axis of a result.


class Upstream(NamedTuple):
    """A call's results, and the gradients that arrive at them."""

    out: Any
    lse: Any
    d_out: Any
    d_lse: Any


class Framework(Protocol):
    """All that differs between torch's tensors and other arrays."""

    reader: Reader | None  # With one, the library reads plain arrays by itself.

    def read(self, name: str, array: Any) -> AlreadyRead:
        """Reads any array that a call may take, and refuses others by `name`."""

    def stream(self, beside: Any, /) -> int: ...

    def target(self, beside: Any, /) -> bytes | None:
        """The array's GPU, to size a workspace for. With None the library allocates its own."""

    def output(self, call: Call) -> Any:
        """The call's `out`, or a new array for it."""

    def empty(self, beside: Any, shape: int | tuple[int, ...], dtype: str) -> Any: ...

    def empty_like(self, beside: Any, array: Any, /) -> Any: ...

    def sum_like(self, array: Any, like: Any) -> Any:
        """Summed over the axes that `like` broadcasts, and in its dtype."""

    def finish(self, written: list[Any], /) -> None:
        """Follows each launch, with the arguments that it changes in place."""


def forward(framework: Framework, call: Call, only_by: Reader | None = None) -> Results:
    """With `only_by`, a call that is not plain to that reader does not run, and returns {}."""
    try:
        results, target = new_results(framework, call), framework.target(call["q"])
    except Exception:
        describe(framework, call)  # Nothing is checked yet. If an argument is at fault, name it.
        raise
    if not _run(_abi.forward, framework, {**call, **results}, target, only_by):
        return {}
    is_writing = not WRITES.keys().isdisjoint(call)
    framework.finish([call[name] for name in written_names(call)] if is_writing else [])
    return results


def backward(framework: Framework, call: Call, upstream: Upstream, wanted: list[str]) -> list[Any]:
    """The gradients of q, k and v, then those of the optional tensors that `wanted` names."""
    whole, gradients = _backward_call(framework, call, upstream, wanted)
    _run(_abi.backward, framework, whole, framework.target(call["q"]))
    framework.finish([])
    for place, name in enumerate(wanted, 3):
        gradients[place] = framework.sum_like(gradients[place], tensor_named(call, name))
    return gradients


def describe_backward(
    framework: Framework, call: Call, upstream: Upstream, wanted: list[str]
) -> tuple[BackwardArgs, dict[str, Any]]:
    """The call's struct, and new arrays for the gradients."""
    whole, gradients = _backward_call(framework, call, upstream, wanted)
    names = (f"d_{name}" for name in ("q", "k", "v", *wanted))
    return describe_both(framework, whole)[0].backward, dict(zip(names, gradients, strict=True))


def _run(
    launch: Callable[..., bool],
    framework: Framework,
    call: Call,
    target: bytes | None,
    only_by: Reader | None = None,
) -> bool:
    """Whether it has run. The call has its results, and is used up."""
    if type(call.get("mod_inputs")) is dict:
        call["mod_inputs"] = call["mod_inputs"].copy()  # Other threads run during the launch.
    workspace: Any = None

    def new_workspace(size: int) -> int:
        # It is freed on return. torch reuses it only for later work on the same stream.
        nonlocal workspace
        if call.get("workspace") is not None:
            remedy = f"pass {size} bytes, as query() says, or no workspace"
            raise Error("invalid_argument", "workspace", "empty", remedy)
        workspace = framework.empty(call["q"], size, "uint8")
        return int(workspace.data_ptr())

    reader = only_by or framework.reader
    if reader and launch(reader, PLACES, call, None, target, new_workspace):
        return True
    return not only_by and any(
        launch(reader, PLACES, form, stream, target, new_workspace)
        for reader, form, stream in plainer_forms(framework, call)
    )


def _backward_call(
    framework: Framework, call: Call, upstream: Upstream, wanted: list[str]
) -> tuple[Call, list[Any]]:
    """The whole call, and the new arrays in it that take the gradients."""
    q, like = call["q"], framework.empty_like
    whole = call.copy()
    whole["out"], whole["lse"], whole["d_out"], whole["d_lse"] = upstream
    try:
        gradients = [like(q, q), like(q, call["k"]), like(q, call["v"])]
    except Exception:
        describe(framework, whole)  # If an argument is at fault, name it.
        raise
    for name in wanted:
        shape = tensor_named(call, name).shape
        # The kernel would sum a broadcast bias's gradient with atomics, in no fixed order.
        if name == "bias" and call.get("deterministic"):
            shape = _every_score(describe(framework, whole)[0])
        gradients.append(framework.empty(q, shape, "float32"))
        if name.startswith(MOD_INPUT):
            whole.setdefault("d_mod_inputs", {})[name.removeprefix(MOD_INPUT)] = gradients[-1]
        else:
            whole[f"d_{name}"] = gradients[-1]
    whole["d_q"], whole["d_k"], whole["d_v"] = gradients[:3]
    return whole, gradients


def result_names(call: Call) -> list[str]:
    return ["out"] + [result.field for flag, result in RETURNED.items() if call.get(flag)]


def new_results(framework: Framework, call: Call) -> Results:
    results = {"out": framework.output(call)}
    for flag, result in RETURNED.items():
        if call.get(flag):
            q, tensor = call["q"], call.get(result.field)
            if tensor is None:
                shape = _shape_of(result.axes, q, "heads_first" in call)
                tensor = framework.empty(q, shape, result.dtype)
            results[result.field] = tensor
    return results


def output_shape(call: Call) -> tuple[int, ...]:
    q = call["q"]
    extent("q", q, -3)
    columns_in_an_element = 2 if call.get("kv_format") == "nvfp4" else 1
    return *q.shape[:-1], extent("v", call["v"], -1) * columns_in_an_element


def _shape_of(axes: tuple[str, ...], q: Any, heads_first: bool) -> tuple[int, ...]:
    """A ragged q has no batch axis, and then neither has the result."""
    shape = q.shape
    if len(shape) < 3:
        extent("q", q, -3)
    if heads_first:
        shape = *shape[:-3], shape[-2], shape[-3], shape[-1]
    return tuple([shape[_AXES[axis]] for axis in axes if axis != "batch" or len(shape) > 3])


def _every_score(args: ForwardArgs) -> tuple[int, int, int, int]:
    """The bias's shape with nothing broadcast. A bias may have more rows and keys than the call."""
    call, (rows, keys) = _abi.extents(args), args.bias.shape[2:4]
    return (
        call.batch,
        call.heads,
        call.max_q if rows == 1 else rows,
        call.max_k if keys == 1 else keys,
    )
