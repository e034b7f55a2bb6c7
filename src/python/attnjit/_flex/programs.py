"""Gives a call the text of a mod and its inputs, within the kernels' limits on those."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from attnjit._call import Call
from attnjit._flex import source
from attnjit._flex.expression import Node, apply, constant, in_order, name, node, reads, rewritten

MOST_INPUTS = 8
_MOST_AXES = 4
_READABLE = (
    *(torch.float32, torch.float16, torch.bfloat16),
    *(torch.int64, torch.int32, torch.uint8, torch.bool),
)
_BY_CONSTANT = ("floordiv", "mod", "shl", "shr")  # These are much faster with one.
_MOST_CONTENDED = 4096  # The elements of a table on whose gradient all SMs would wait in turn.
_COPIES = 64

_first_constants: dict[object, list[float | None]] = {}

# The inputs that lie flat, end to end, in one tensor: the place and the shape of each.
Pool = tuple[tuple[int, tuple[int, ...]], ...]


class Program(NamedTuple):
    role: str  # "score_mod" or "mask_mod"
    result: Node
    slope: Node | None = None  # The derivative by the score, if a backward pass may follow.
    slopes: tuple[tuple[Node, Node], ...] = ()  # Reads, and the derivatives by them.

    def roots(self) -> list[Node]:
        roots = self.result, self.slope, *(x for pair in self.slopes for x in pair)
        return [x for x in roots if x]


def add_program(call: Call, program: Program, inputs: Sequence[torch.Tensor], room: int) -> None:
    """It has `room` for so many inputs."""
    q, prefix = call["q"], program.role.replace("mod", "input")
    is_precise = program.role == "mask_mod" or q.dtype == torch.float32
    setting = source.Setting.of((*q.shape[:3], call["k"].shape[2]), is_precise)
    for place in _scattered(program):
        table = inputs[place]
        size = table.numel()
        if table.dim() < _MOST_AXES and type(size) is int and size <= _MOST_CONTENDED:
            program = _learning_copies(program, place, len(inputs))
            inputs = [*inputs, table.float().expand(_COPIES, *table.shape)]
    places, learned = _places(program)
    tensors = {place: _readable(inputs[place], place in learned) for place in places}
    pools = _pools(tensors, room)
    for pool in pools:
        tensors[pool[0][0]] = torch.cat([tensors.pop(place).flatten() for place, _ in pool])
    texts, numbers = _written(program, prefix, setting, pools, room - len(tensors))
    call.update(texts)
    if tensors or numbers:
        named = {f"{prefix}{place}": x if x.dim() else x[None] for place, x in tensors.items()}
        call["mod_inputs"] = {**call.get("mod_inputs", {}), **named, **numbers}


@functools.lru_cache(maxsize=512)
def _places(program: Program) -> tuple[list[int], set[int]]:
    """Those of the inputs that it reads, and of those that it learns."""
    return reads(program.roots()), {read.value[0] for read, _ in program.slopes}


@functools.lru_cache(maxsize=512)
def _scattered(program: Program) -> list[int]:
    """The learned inputs whose element is read for each score, so that each costs an atomic."""
    return sorted(
        {
            read.value[0]
            for read, _ in program.slopes
            if any(x.op == "read" and {"query", "key"} <= x.names for x in in_order(read.args))
        }
    )


@functools.lru_cache(maxsize=512)
def _learning_copies(program: Program, place: int, copies: int) -> Program:
    """The gradient of one input goes to another, of copies that blocks of keys take in turn.

    Each sequence starts at another copy.
    """
    block = apply("floordiv", name("key"), 128)
    copy = apply("mod", apply("add", block, apply("mul", name("batch"), 9)), _COPIES)

    def moved(read: Node) -> Node:
        return node("read", read.kind, copy, *read.args, value=(copies, "float32"))

    slopes = tuple((moved(x) if x.value[0] == place else x, slope) for x, slope in program.slopes)
    return program._replace(slopes=slopes)


def _readable(tensor: torch.Tensor, is_learned: bool) -> torch.Tensor:
    if tensor.requires_grad and not is_learned:
        tensor = tensor.detach()
    if tensor.dtype in _READABLE:
        return tensor
    return tensor.float() if tensor.is_floating_point() else tensor.int()


def _pools(tensors: dict[int, torch.Tensor], room: int) -> tuple[Pool, ...]:
    """A pool costs a copy at each call, so the smallest come first, and only as many as needed."""
    pools = [[place] for place, x in tensors.items() if x.dim() > _MOST_AXES]
    excess = len(tensors) - room
    if excess > 0:
        alike: dict[object, list[int]] = {}
        for place in sorted(tensors, key=lambda place: int(tensors[place].numel())):
            x = tensors[place]
            if excess > 0 and x.dim() <= _MOST_AXES:
                group = alike.setdefault((x.dtype, x.requires_grad), [])
                excess -= bool(group)
                group.append(place)
        pools += [group for group in alike.values() if len(group) > 1]
    return tuple(tuple((i, tuple(map(int, tensors[i].shape))) for i in pool) for pool in pools)


def _pooled(program: Program, pools: tuple[Pool, ...]) -> Program:
    homes = {}
    for pool in pools:
        start = 0
        for place, shape in pool:
            homes[place] = pool[0][0], start, shape
            start += math.prod(shape)

    def moved(x: Node) -> Node:
        if x.op != "read" or x.value[0] not in homes:
            return x
        (home, start, shape), offset = homes[x.value[0]], constant(0)
        for at, extent in zip(x.args, shape, strict=True):
            at = apply("where", apply("lt", at, 0), apply("add", at, extent), at)
            at = apply("where", apply("lt", at, 0), extent - 1, at)
            at = apply("max", apply("min", at, extent - 1), 0)
            offset = apply("add", apply("mul", offset, extent), at)
        return node("read", x.kind, apply("add", offset, start), value=(home, x.value[1]))

    new = rewritten(program.roots(), moved)
    slopes = tuple((new[read], new[slope]) for read, slope in program.slopes)
    return Program(program.role, new[program.result], program.slope and new[program.slope], slopes)


@functools.lru_cache(maxsize=512)
def _written(
    program: Program, prefix: str, setting: source.Setting, pools: tuple[Pool, ...], room: int
) -> tuple[dict[str, str], dict[str, float]]:
    """The texts by their keywords, and the numbers that they read."""
    program = _pooled(program, pools) if pools else program
    numbers = _varying_constants(program.roots(), prefix)
    numbers = numbers if len(numbers) <= room else {}
    texts = {program.role: source.body(program.result, prefix, setting, numbers)}
    if program.slope:
        derivative = source.body(program.slope, prefix, setting, numbers, program.slopes)
        texts["score_mod_derivative"] = derivative
    return texts, {name: x.value for x, name in numbers.items()}


def _varying_constants(roots: Sequence[Node], prefix: str) -> dict[Node, str]:
    """Names for the constants that were others when the same operations were last traced.

    As inputs they cost no new kernel for each value, as of an offset that grows with each token.
    """
    places = {x: place for place, x in enumerate(in_order(roots))}
    fixed = {x.args[1] for x in places if x.op in _BY_CONSTANT}
    constants = [x for x in places if x.op == "constant" and x not in fixed and _fits_input(x)]
    free = set(constants)
    form = tuple(
        (x.op, x.kind, tuple(places[arg] for arg in x.args), None if x in free else repr(x.value))
        for x in places
    )
    if len(_first_constants) > 1024:
        _first_constants.clear()
    first = _first_constants.setdefault(form, [x.value for x in constants])
    first[:] = [old if old == x.value else None for old, x in zip(first, constants, strict=True)]
    varying = [x for old, x in zip(first, constants, strict=True) if old is None]
    return {x: f"{prefix}_number{count}" for count, x in enumerate(varying)}


def _fits_input(x: Node) -> bool:
    if x.kind == "float":
        return bool(abs(x.value) < torch.finfo(torch.float32).max)
    return x.kind == "int" and abs(x.value) <= source.LARGEST_NUMBER
