from activation import launches, reasons  # noqa: F401
from gpu_fixtures import gpu, hardware, shared_kernels  # noqa: F401
