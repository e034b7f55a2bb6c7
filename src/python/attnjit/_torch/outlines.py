"""A query's view of torch tensors: their shapes, strides and alignment, but no memory."""

from __future__ import annotations

import torch

from attnjit import _abi, _gpu
from attnjit._abi import AlreadyRead
from attnjit._call import Call, describe
from attnjit._fields import Support
from attnjit._launch import Upstream, describe_backward, new_results
from attnjit._torch import launch, reader

_STORAGE_SPACING = 1 << 48


class Outlines(launch.TorchTensors):
    """The Framework of one query.

    A tensor with no memory gets a made-up address. Views of one storage keep their distance, so the
    library sees their alignment, and whether V is the first columns of K.
    """

    def __init__(self) -> None:
        self.reader = None
        self._storages: list[torch.UntypedStorage] = []

    def read(self, name: str, tensor: torch.Tensor) -> AlreadyRead:
        reader.read(name, tensor, address=0)  # It refuses what has no plain storage.
        if type(tensor) in reader.PLAIN_TENSORS and not tensor.is_meta:
            return reader.read(name, tensor, tensor.data_ptr())
        return reader.read(name, tensor, self._address(tensor))

    def stream(self, _beside: torch.Tensor) -> int:
        return 0

    def empty_like(self, _beside: torch.Tensor, array: torch.Tensor, /) -> torch.Tensor:
        return torch.empty_like(array, device="meta")

    def _address(self, tensor: torch.Tensor) -> int:
        storage = tensor.untyped_storage()
        if storage not in self._storages:
            self._storages.append(storage)
        start = (1 + self._storages.index(storage)) * _STORAGE_SPACING
        return start + int(tensor.storage_offset()) * tensor.element_size()


def check(call: Call) -> None:
    """Refuses what no GPU would take."""
    framework = Outlines()
    try:
        results = new_results(framework, {**call, "return_lse": True})
    except Exception:
        describe(framework, call)  # If an argument is at fault, name it.
        raise
    _abi.extents(describe(framework, {**call, **results})[0])


def query(call: Call, target: str | None, backward: bool) -> Support:
    framework, q = Outlines(), call["q"]
    framework.read("q", q)
    name: bytes | None
    if target is not None:
        name = target.encode()
    else:
        name = framework.target(q) if q.device.type == _gpu.DEVICE_TYPE else None
    if call.get("dropout_p") and call.get("dropout_seed") is None:
        call = {**call, "dropout_seed": torch.empty(1, dtype=torch.int64, device="meta")}
    # Results are made beside q, so a q with no memory makes them with none.
    beside = {**call, "q": framework.empty_like(q, q), "return_lse": True}
    results = new_results(framework, beside)
    if not backward:
        return _abi.query(describe(framework, {**call, **results})[0], name)
    out, lse = results["out"], results["lse"]
    upstream = Upstream(out, lse, framework.empty_like(q, out), None)
    return _abi.query(describe_backward(framework, call, upstream, [])[0], name)
