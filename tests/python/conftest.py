from gpu_fixtures import gpu, hardware, shared_kernels  # noqa: F401
