#!/usr/bin/env python3
"""Times whole models in bf16, with and without attnjit.activate(), and checks their results.

Run it as: PYTHONPATH=build/python tools/bench/activated_models.py [PART OF A NAME...]
It needs timm and diffusers. Calls are eager, and a time runs from the call until the GPU is done.
"""

from __future__ import annotations

import argparse
import copy
import statistics
import sys
import time
from contextlib import nullcontext
from typing import Any
from unittest import mock

import torch

import attnjit
from attnjit import _abi, _gpu
from attnjit.integrations.pytorch.rule import TOO_SMALL
from model_cases import CASES, ModelCase

ROUNDS = 7
ALLOWED = 1.5  # Times torch's own distance from the model in fp32.
HEADER = (
    "| Model | Calls on attnjit | torch, ms | Activated, ms | Ratio | Error | torch's error |\n"
    "|---|---|---|---|---|---|---|"
)


class Race:
    """Making one checks the model's results, and compiles its kernels."""

    def __init__(self, case: ModelCase) -> None:
        torch.manual_seed(0)
        with torch.device(_gpu.DEVICE_TYPE):
            model, inputs = case.build()
        self.case, self.model = case, model.bfloat16().train(case.trains)
        self.inputs = _cast(inputs, torch.bfloat16)
        exact = self._results(copy.deepcopy(self.model).float(), _cast(self.inputs, torch.float32))
        self.torchs_error = _distance(self._results(self.model, self.inputs), exact)
        with (
            attnjit.activate(),
            mock.patch.object(_abi, "forward", wraps=_abi.forward) as launches,
            mock.patch.object(_abi, "warn", wraps=_abi.warn) as reasons,
        ):
            self.error = _distance(self._results(self.model, self.inputs), exact)
        self.calls = launches.call_count
        logged = [call.args[0] for call in reasons.call_args_list]
        self.passes = (self.calls == 0) == case.is_small
        self.passes &= all(str(TOO_SMALL) in line for line in logged)
        self.passes &= self.error <= ALLOWED * self.torchs_error

    def row(self) -> str:
        rounds = [(self._seconds(False), self._seconds(True)) for _ in range(ROUNDS)]
        torchs, ours = (statistics.median(column) * 1e3 for column in zip(*rounds, strict=True))
        name = self.case.name + ("" if self.passes else " (FAILED)")
        times = f"{torchs:.1f} | {ours:.1f} | {torchs / ours:.2f}"
        return f"| {name} | {self.calls} | {times} | {self.error:.4f} | {self.torchs_error:.4f} |"

    def _results(self, model: torch.nn.Module, inputs: dict[str, Any]) -> list[torch.Tensor]:
        """The output, then in training the gradient of each weight."""
        with torch.set_grad_enabled(self.case.trains):
            out = model(**inputs)
        out = out if isinstance(out, torch.Tensor) else out.sample
        if not self.case.trains:
            return [out]
        # The gradient of a sum or of a norm would vanish in the last LayerNorm.
        d_out = torch.arange(out.numel(), device=out.device).sin().view(out.shape).to(out.dtype)
        return [out.detach(), *torch.autograd.grad(out, list(model.parameters()), d_out)]

    def _seconds(self, is_active: bool) -> float:
        with attnjit.activate() if is_active else nullcontext():
            self._results(self.model, self.inputs)
            torch.cuda.synchronize()
            start = time.perf_counter()
            self._results(self.model, self.inputs)
            torch.cuda.synchronize()
            return time.perf_counter() - start


def _cast(inputs: dict[str, Any], dtype: torch.dtype) -> dict[str, Any]:
    return {
        name: value.to(dtype) if torch.is_tensor(value) and value.is_floating_point() else value
        for name, value in inputs.items()
    }


def _distance(found: list[torch.Tensor], exact: list[torch.Tensor]) -> float:
    """The relative distance of the output, or that of all gradients together if it is larger."""
    errors = torch.stack([(a.float() - b).norm() for a, b in zip(found, exact, strict=True)])
    sizes = torch.stack([tensor.norm() for tensor in exact])
    parts = [slice(1)] if len(found) == 1 else [slice(1), slice(1, None)]
    return float(torch.stack([errors[part].norm() / sizes[part].norm() for part in parts]).max())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[""], help="of the names of the models to run")
    parts = parser.parse_args().parts
    cases = [case for case in CASES if any(part in case.name for part in parts)]
    if not cases:
        parser.error(f"no name has such a part; they are {'; '.join(case.name for case in CASES)}")
    print(HEADER)
    failures = 0
    for case in cases:
        race = Race(case)
        print(race.row(), flush=True)
        failures += not race.passes
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
