"""The two ways to read a torch tensor.

From 2.11 at the latest, torch has DLPack's C exchange table, through which the library reads
tensors by itself. The reader in Python serves older torch and subclasses, and words every refusal.
"""

from __future__ import annotations

import struct

import torch

from attnjit import _abi, _gpu
from attnjit._abi import AlreadyRead, Error, Reader
from attnjit._fields import DTYPES, MAX_RANK
from attnjit._tensors import may_be_scalar

PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
DTYPE_CODES = {getattr(torch, name): code for name, code in DTYPES.items()}

# An attnjit_tensor of each rank. Packing one is several times as fast as setting its fields.
_LAYOUTS = {
    rank: struct.Struct("Pii" + 2 * f"{rank}q{8 * (MAX_RANK - rank)}x")
    for rank in range(1, MAX_RANK + 1)
}


def through_table(barred_attribute: str | None = None) -> Reader | None:
    """A tensor is not plain to it if the attribute of that name is true."""
    table = _abi.exchange_table(torch.Tensor)
    device_type = {"cpu": 1, "cuda": 10 if torch.version.hip else 2}[_gpu.DEVICE_TYPE]  # DLPack's.
    if table is None:
        return None
    reader = Reader(
        AlreadyRead, table, *PLAIN_TENSORS, torch.Tensor.is_neg, device_type=device_type
    )
    if barred_attribute is not None:
        reader.barred_attribute = barred_attribute
    return reader


def read(name: str, tensor: torch.Tensor, address: int | None = None) -> AlreadyRead:
    """With an `address` to stand for its own, the tensor may be on any device."""
    if not isinstance(tensor, torch.Tensor):
        raise _refusal(name, type(tensor).__name__, "pass a torch.Tensor")
    if tensor.is_nested or tensor.layout != torch.strided:
        raise _refusal(f"{name}.layout", "nested or sparse", "pass a dense tensor")
    shape, strides = tensor.shape, tensor.stride()
    if not shape and may_be_scalar(name):
        shape, strides = torch.Size([1]), (1,)
    rank, dtype = len(shape), DTYPE_CODES.get(tensor.dtype)
    if rank not in _LAYOUTS:
        raise _refusal(f"{name}.rank", rank, "pass a tensor of the documented shape")
    if dtype is None:
        raise _refusal(f"{name}.dtype", tensor.dtype, f"use one of {', '.join(DTYPES)}")
    if address is None and not tensor.is_cuda and tensor.device.type != _gpu.DEVICE_TYPE:
        raise _refusal(f"{name}.device", tensor.device, "move it to the GPU")
    if tensor.is_neg():
        raise _refusal(name, "a lazily negated view", "call resolve_neg() on it")
    address = tensor.data_ptr() if address is None else address
    return AlreadyRead(_LAYOUTS[rank].pack(address, dtype, rank, *shape, *strides))


def _refusal(field: str, value: object, remedy: str) -> Error:
    return Error("invalid_argument", field, value, remedy)
