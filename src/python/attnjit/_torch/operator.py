"""What all of attnjit's torch operators share: a schema that holds any call."""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import Any

import torch

from attnjit._abi import Error
from attnjit._call import Call
from attnjit._launch import Results
from attnjit._torch import packing
from attnjit._torch.packing import Flat

LIBRARY = torch.library.Library("attnjit", "FRAGMENT")


class Operator:
    """One with no side effects, which returns a list of tensors.

    `run` computes the results of a call, and `new_results` only allocates them, in the same layout.
    `check` sees the calls that do not run, having no elements. The `leading` tensors are
    arguments of their own, since Inductor does not always keep the strides of those in a list.
    """

    def __init__(
        self,
        name: str,
        run: Callable[[Call], Results],
        new_results: Callable[[Call], Results],
        leading: tuple[str, ...] = (),
        check: Callable[[Call], None] = lambda _: None,
    ) -> None:
        self.name, self.leading = name, leading
        self._run, self._new_results, self._check = run, new_results, check
        LIBRARY.define(name + self._schema(), tags=(torch.Tag.pt2_compliant_tag,))
        LIBRARY.impl(name, self._real, "CompositeExplicitAutograd")
        torch.library.register_fake(f"attnjit::{name}", self._fake, lib=LIBRARY)
        self.overload = getattr(torch.ops.attnjit, name).default

    def __call__(self, flat: Flat) -> list[torch.Tensor]:
        results: list[torch.Tensor] = self.overload(*self.pack(flat))
        return results

    def pack(self, flat: Flat) -> tuple[Any, ...]:
        rest = {name: value for name, value in flat.items() if name not in self.leading}
        return *[_tensor(flat, name) for name in self.leading], *packing.pack(rest, [])

    def unpack(self, args: tuple[Any, ...]) -> Flat:
        leading = dict(zip(self.leading, args, strict=False))
        return leading | packing.unpack([], *args[len(leading) :])

    def written(self, flat: Flat) -> list[str]:  # noqa: ARG002
        """The names of the tensors that the call changes."""
        return []

    def outlines(self, flat: Flat) -> Results:
        """The call's results as meta tensors."""
        meta = {
            name: torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device="meta")
            for name, t in packing.tensors_in(flat).items()
        }
        return self._new_results(packing.nest(flat | meta))

    def _schema(self) -> str:
        return (
            f"({''.join(f'Tensor {name}, ' for name in self.leading)}{packing.SCHEMA}) -> Tensor[]"
        )

    def _real(self, *args: Any) -> list[torch.Tensor] | None:
        return list(self._run(packing.nest(self.unpack(args))).values())

    def _fake(self, *args: Any) -> list[torch.Tensor] | None:
        flat = self.unpack(args)
        _require_all_or_none_on_meta(flat)
        self._check(packing.nest(flat))
        return list(self._new_results(packing.nest(flat)).values())


class InPlaceOperator(Operator):
    """One that returns nothing. `written` names the tensors of a call that `run` changes."""

    def __init__(
        self, name: str, run: Callable[[Call], object], written: Callable[[Call], list[str]]
    ) -> None:
        self._write, self._written = run, written
        super().__init__(name, lambda _: {}, lambda _: {})

    def __call__(self, flat: Flat) -> list[torch.Tensor]:
        self.overload(*self.pack(flat))
        return []

    def pack(self, flat: Flat) -> tuple[Any, ...]:
        names = self.written(flat)
        rest = {name: value for name, value in flat.items() if name not in names}
        return [_tensor(flat, name) for name in names], *packing.pack(rest, names)

    def unpack(self, args: tuple[Any, ...]) -> Flat:
        return packing.unpack(*args)

    def written(self, flat: Flat) -> list[str]:
        return self._written(flat)

    def _schema(self) -> str:
        return f"(Tensor(a!)[] written, {packing.SCHEMA}) -> ()"

    def _real(self, *args: Any) -> None:
        self._write(packing.nest(self.unpack(args)))

    def _fake(self, *args: Any) -> None:
        _require_all_or_none_on_meta(self.unpack(args))


def require_known(call: Call, keywords: Container[str]) -> None:
    for name in call:
        if name not in keywords:
            remedy = "install the release of attnjit that saved this program, or a later one"
            raise Error("unsupported", name, "an unknown keyword", remedy)


def _tensor(flat: Flat, name: str) -> torch.Tensor:
    value = flat.get(name)
    if not isinstance(value, torch.Tensor):
        raise Error("invalid_argument", name, type(value).__name__, "pass a torch.Tensor")
    return value


def _require_all_or_none_on_meta(flat: Flat) -> None:
    """One meta tensor brings a call here, whose real results would then be left unwritten."""
    devices = {name: t.device.type for name, t in packing.tensors_in(flat).items() if t.dim() > 0}
    on_meta = [name for name, device in devices.items() if device == "meta"]
    if 0 < len(on_meta) < len(devices):
        field = f"{packing.label(on_meta[0])}.device"
        raise Error("invalid_argument", field, "meta", "move it to the GPU")
