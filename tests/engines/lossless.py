"""Values that a cache with scales stores exactly, so that a test needs no looser bound for it."""

from reference import torch

_E2M1 = (-6, -4, -3, -2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 4, 6)


def _to_e2m1(x):
    codes = x.new_tensor(_E2M1)
    return codes[(x[..., None] - codes).abs().argmin(-1)]


# The largest code, and the rounding to a code.
_CODES = {
    "e4m3": (448, lambda x: x.to(torch.float8_e4m3fn).float()),
    "int8": (127, torch.round),
    "e2m1": (6, _to_e2m1),
}


def lossless(x, code, group):
    """Near x. Each group of columns has a power of two as its scale, and uses the largest code."""
    top, to_code = _CODES[code]
    groups = x.float().unflatten(-1, (-1, group))
    largest = groups.abs().amax(-1, keepdim=True)
    scales = (largest / top).log2().round().exp2()
    codes = to_code((groups / largest * top).clamp(-top, top))
    return (codes * scales).flatten(-2).to(x.dtype)
