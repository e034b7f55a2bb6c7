import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "python"))

from gpu_fixtures import gpu, hardware, shared_kernels  # noqa: F401
