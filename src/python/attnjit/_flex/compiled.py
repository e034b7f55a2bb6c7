"""flex_attention under torch.compile.

Dynamo turns Python mods into graphs, and lifts what they capture, only for an operator that is
named flex_attention. Ours has that name, and traces those graphs as it would the functions.
"""

from __future__ import annotations

import re
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import fx
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot

from attnjit._flex import call as calls
from attnjit._flex import masks, ops
from attnjit._flex.mods import Mod
from attnjit._flex.trace import Trace
from attnjit._flex.tracer import outline, trace

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import BlockMask

_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_DTYPES = {torch.SymInt: torch.int64, int: torch.int64, torch.SymBool: torch.bool, bool: torch.bool}

_traces: weakref.WeakKeyDictionary[torch.nn.Module, dict[Any, Trace]] = weakref.WeakKeyDictionary()


class _Graph(fx.Interpreter):
    """A mod's graph. What no argument of the mod reaches runs at once, in the caller's trace."""

    def __init__(self, module: fx.GraphModule, arguments: int, lifted: Sequence[Any]) -> None:
        super().__init__(module, garbage_collect_values=False)
        self.extra_traceback, self.current_line = False, ""
        nodes = list(module.graph.nodes)
        placeholders = [x for x in nodes if x.op == "placeholder"]
        self._arguments = placeholders[:arguments]
        self.env = dict(zip(placeholders[arguments:], lifted, strict=True))
        for x in nodes:
            inputs = x.all_input_nodes
            if inputs and x.op != "output" and all(y in self.env for y in inputs):
                self.env[x] = self.run_node(x)
        self.known = {x: value for x, value in self.env.items() if x.users.keys() - self.env.keys()}

    def __call__(self, *arguments: torch.Tensor) -> Any:
        env = {**self.known, **dict(zip(self._arguments, arguments, strict=True))}
        result = self.run(initial_env={**self._skipped, **env})
        return result[0] if isinstance(result, (tuple, list)) else result

    def run_node(self, n: fx.Node) -> Any:
        places = re.findall(r'File "(.*)", line (\d+).*\n\s*(.*)', n.stack_trace or "")
        self.current_line = "{}:{}, in `{}`".format(*places[-1]) if places else self.current_line
        return super().run_node(n)

    def traced(self, role: str, device: torch.device) -> Mod:
        """A number that Dynamo left symbolic becomes a tensor, so that one kernel serves all."""
        self._skipped = dict.fromkeys(self.env)
        captured, outlines = [], []
        for x, value in self.known.items():
            if isinstance(value, (int, float, *_SYMBOLS)):
                dtype = _DTYPES.get(type(value), torch.float32)
                value = torch.full((), value, dtype=dtype, device=device)
            if isinstance(value, torch.Tensor):
                captured.append(value)
                users = x.users.keys() - self._skipped.keys()
                # To read a symbolic extent would fix it in the caller's graph.
                is_only_read = all(map(_reads_element, users))
                self.known[x] = outline(value, [2] * value.dim() if is_only_read else value.shape)
                outlines.append(self.known[x])
        traces = _traces.setdefault(self.module, {})
        key = tuple((x.dtype, x.shape, x.requires_grad) for x in outlines)
        if key not in traces:
            traces[key] = trace(self, role, outlines)[0]
        return Mod(traces[key], captured)


def _reads_element(x: fx.Node) -> bool:
    """Whether it indexes by tensors alone, down to one element. Then no extent matters."""
    if getattr(x.target, "__name__", "") != "getitem":
        return False
    index = x.args[1] if isinstance(x.args[1], (tuple, list)) else [x.args[1]]
    is_element = x.meta["example_value"].dim() == 0
    goes_on = is_element or all(map(_reads_element, x.users))
    return goes_on and all(isinstance(at, fx.Node) for at in index)


def _are_inputs(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether each is an unchanged input of the graph that AOTAutograd is tracing.

    Any other lies in a buffer that compiled code writes without counting its versions.
    """
    mode = get_proxy_mode()
    if mode is None or not all(isinstance(x, FunctionalTensor) for x in tensors):
        return False
    slots = [get_proxy_slot(x.from_functional(), mode.tracer, None) for x in tensors]  # type: ignore[attr-defined]
    return all(slot is not None and slot.proxy.node.op == "placeholder" for slot in slots)


def _may_keep_later(q: torch.Tensor, mask: masks.Mask) -> bool:
    """Whether the compiled graph can keep the mask's form between its runs."""
    from torch._inductor import config

    if torch._C._are_functorch_transforms_active():  # The operators that keep it have no rules.
        return False
    is_replayed = config.triton.cudagraphs or torch.compiler.is_exporting()
    is_short = isinstance(q.shape[2], int) and q.shape[2] < masks.LEAST_SURVEYED_QUERIES
    return not (is_replayed or is_short) and _are_inputs([*mask.lists, *mask.inputs()])


class _FlexAttention(torch._ops.HigherOrderOperator):
    def __init__(self) -> None:
        super().__init__("attnjit_flex_attention")  # type: ignore[no-untyped-call]
        self.__name__, self.__module__ = "flex_attention", __name__

    def __call__(
        self,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        score_graph: Any,  # Dynamo has put graphs in place of the functions.
        block_mask: tuple[Any, ...],
        scale: float | None,
        options: dict[str, bool],
        score_lifted: Sequence[Any] = (),
        mask_lifted: Sequence[Any] = (),
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if options["has_kernel_options"]:
            calls.warn_of_kernel_options()
        score = _Graph(score_graph, 5, score_lifted).traced("score_mod", q.device)
        mask = None
        if len(block_mask) > 1:
            queries, keys, *lists, mask_graph = block_mask
            mod = _Graph(mask_graph, 4, mask_lifted).traced("mask_mod", q.device)
            mask = calls.mask_of(tuple(lists), (int(queries), int(keys)), mod)
        keeps = calls.may_keep(q)
        call = calls.scored_call(q, k, v, scale, score, mask, keeps)
        if mask and _may_keep_later(q, mask):
            return ops.attention(call, mask)
        return calls.run(call, mask, wants_lse=True, may_keep=keeps)


flex_attention = _FlexAttention()


def _same_score(score: torch.Tensor, *_indices: torch.Tensor) -> torch.Tensor:
    return score


def _all_keys(batch: torch.Tensor, *_indices: torch.Tensor) -> torch.Tensor:
    return batch.new_ones((), dtype=torch.bool)


def capture(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    score_mod: Callable[..., Any] | None,
    block_mask: BlockMask | None,
    scale: float | None,
    _wants_lse: bool,
    has_kernel_options: bool,
) -> tuple[torch.Tensor, Any]:
    """Dynamo traces this."""
    mask: tuple[Any, ...] = (_all_keys,)
    if block_mask is not None:
        mask = (*block_mask.BLOCK_SIZE, *calls.lists_of(block_mask), block_mask.mask_mod)
    options = {"has_kernel_options": has_kernel_options}
    score_mod = _same_score if score_mod is None else score_mod
    return flex_attention(q, k, v, score_mod, mask, scale, options)
