"""All that the package asks torch about a GPU."""

from __future__ import annotations

import functools

DEVICE_TYPE = "cuda"  # On ROCm too.


def stream(ordinal: int) -> int:
    """The driver's handle of torch's current stream."""
    import torch

    return torch._C._cuda_getCurrentRawStream(ordinal)  # The public way takes microseconds.


def is_capturing() -> bool:
    import torch

    return torch.cuda.is_current_stream_capturing()


@functools.cache
def target(ordinal: int) -> bytes:
    import torch

    if torch.version.hip:
        return str(torch.cuda.get_device_properties(ordinal).gcnArchName).encode()
    return b"sm_%d%d" % torch.cuda.get_device_capability(ordinal)
