"""Where the tests' tensors lie: on the GPU, or under tests/emulated/emulate on the CPU.

There the real library runs its real kernels on the tensors' own memory. Any other script gets the
same by `emulate sm_90a python device.py SCRIPT ARGUMENT...`.
"""

import ctypes
import os
import runpy
import sys
from pathlib import Path

from attnjit import _gpu

EMULATED = os.environ.get("EMULATED_TARGET")
DEVICE = "cpu" if EMULATED else "cuda"

if EMULATED:
    ctypes.CDLL("libhost_memory.so").lend_host_memory()
    _gpu.DEVICE_TYPE = DEVICE
    _gpu.stream = lambda _ordinal: 0
    _gpu.is_capturing = lambda: False
    _gpu.target = lambda _ordinal: EMULATED.encode()
    if launch := sys.modules.get("attnjit._torch.launch"):  # torch came first, so it chose the GPU.
        launch.TORCH.__init__()

if __name__ == "__main__":
    del sys.argv[0]
    sys.path[0] = str(Path(sys.argv[0]).parent)
    runpy.run_path(sys.argv[0], run_name="__main__")
