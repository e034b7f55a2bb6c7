"""A call as the few flat lists that an operator's schema can hold."""

from __future__ import annotations

from typing import Any

import torch

from attnjit._call import Call

_PAIRS = ("window_size", "block_mask_size")
_MOD_INPUT = "mod_inputs."


def pack(call: Call) -> tuple[list[torch.Tensor], list[Any], list[str], list[str]]:
    """Tensors, numbers, texts, and the names of all three in that order."""
    tensors: list[tuple[str, Any]] = []
    numbers: list[tuple[str, Any]] = []
    texts: list[tuple[str, Any]] = []
    for name, value in _flattened(call):
        is_tensor = isinstance(value, torch.Tensor)
        (tensors if is_tensor else texts if isinstance(value, str) else numbers).append(
            (name, value)
        )
    names = [name for name, _ in tensors + numbers + texts]
    return _values(tensors), _values(numbers), _values(texts), names


def unpack(
    tensors: list[torch.Tensor], numbers: list[Any], texts: list[str], names: list[str]
) -> Call:
    call: Call = {"q": None, "k": None, "v": None}
    for name, value in zip(names, (*tensors, *numbers, *texts), strict=True):
        if name in _PAIRS:
            call[name] = (*call.get(name, ()), value)
        elif name.startswith(_MOD_INPUT):
            call.setdefault("mod_inputs", {})[name.removeprefix(_MOD_INPUT)] = value
        else:
            call[name] = value
    return call


def _flattened(call: Call) -> list[tuple[str, Any]]:
    """Each side of a pair goes by the pair's name."""
    items: list[tuple[str, Any]] = []
    for name, value in call.items():
        if value is None:
            continue
        if name == "mod_inputs":
            items += [(_MOD_INPUT + key, item) for key, item in value.items()]
        elif name in _PAIRS and isinstance(value, (tuple, list)):
            items += [(name, side) for side in value]
        else:
            items.append((name, value))
    return items


def _values(items: list[tuple[str, Any]]) -> list[Any]:
    return [value for _, value in items]
