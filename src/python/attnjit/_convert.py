"""Conversions among fp32, fp16, bf16, FP8 and int8. 8-bit results saturate."""

from __future__ import annotations

from typing import TYPE_CHECKING

from attnjit._abi import Error
from attnjit._fields import ConvertArgs
from attnjit._tensors import require_torch

if TYPE_CHECKING:
    import torch

    from attnjit._call import Call
    from attnjit._launch import Results


def convert(
    input: torch.Tensor,
    dtype: torch.dtype,
    *,
    input_descale: torch.Tensor | None = None,
    output_descale: torch.Tensor | None = None,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """input * input_descale / output_descale, in `dtype`. A descale is one fp32 on the GPU."""
    descales = {"input_descale": input_descale, "output_descale": output_descale}
    return _convert({"input": input, "dtype": dtype, "output": out, **descales})[0]


def quantize(
    input: torch.Tensor, dtype: torch.dtype, *, out: torch.Tensor | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns (the 8-bit tensor, its descale), such that the largest magnitude just fits."""
    out, descale = _convert({"input": input, "dtype": dtype, "output": out, "derive_descale": True})
    return out, descale


def amax(input: torch.Tensor) -> torch.Tensor:
    """The largest magnitude, as fp32 [1]. It is NaN if any element is."""
    return _convert({"input": input, "return_amax": True})[0]


def _convert(call: Call) -> list[torch.Tensor]:
    """The keys are the fields of ConvertArgs, with `dtype`, and `return_amax` for a new `amax`."""
    from attnjit._torch import helper_ops, launch, tracing

    require_torch(input=call["input"])
    if tracing.is_traced(call["input"], call):
        launch.check_dtype("dtype", call.get("dtype"), call.get("output"))
        return helper_ops.convert(call)
    return list(run(call).values())


def new_results(call: Call) -> Results:
    import torch

    input, output = call["input"], call.get("output")
    if call.get("return_amax"):
        return {"amax": input.new_empty(1, dtype=torch.float32)}
    if output is None:
        output = input.new_empty(size=input.shape, dtype=call.get("dtype"))
    if not call.get("derive_descale"):
        return {"output": output}
    descale = call.get("output_descale")
    descale = input.new_empty(1, dtype=torch.float32) if descale is None else descale
    return {"output": output, "output_descale": descale}


def run(call: Call) -> Results:
    from attnjit._torch import launch

    args = ConvertArgs(derive_descale=bool(call.get("derive_descale")))
    # What cannot be read is refused by name before anything is made from it.
    launch.fill_constants(
        args, {"input": call["input"], "output": call.get("output")}, output="out"
    )
    launch.check_dtype("dtype", call.get("dtype"), call.get("output"))
    results = new_results(call)
    descales = {name: call.get(name) for name in ("input_descale", "output_descale")}
    tensors = {"input": call["input"].contiguous(), **descales, **results}
    stream = launch.fill_constants(args, tensors, output="out")
    try:
        launch.run_writing("attnjit_convert", args, stream, [results.get("output")])
    except Error as error:
        field = "dtype" if error.field == "output.dtype" else error.field.replace("output.", "out.")
        raise Error(error.code, field, error.value, error.remedy) from None
    return results
