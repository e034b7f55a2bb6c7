"""The fixtures and marks of tests that run kernels from Python."""

import sys

import pytest
from device import EMULATED


@pytest.fixture
def shared_kernels(own_cache, build, monkeypatch):  # noqa: ARG001 (it must come after own_cache)
    """One cache for all files, since a kernel takes seconds to compile."""
    folder = "tests/emulated/python-kernels" if EMULATED else "tests/python-kernels"
    monkeypatch.setenv("ATTNJIT_CACHE_DIR", str(build / folder))


@pytest.fixture
def gpu(shared_kernels, monkeypatch):  # noqa: ARG001
    """A real one or the emulator. CMake runs each file that uses it both ways."""
    torch = pytest.importorskip("torch")
    if not EMULATED and not torch.cuda.is_available():
        pytest.skip("no GPU")
    if EMULATED:  # conda-forge's torch 2.6 needs it whenever Inductor compiles for the CPU.
        monkeypatch.setenv("CONDA_PREFIX", sys.prefix)
    torch.manual_seed(0)


@pytest.fixture
def hardware(gpu):  # noqa: ARG001
    if EMULATED:
        pytest.skip("it needs a real GPU")


def fails_before_torch_2_7(reason):
    is_older = pytest.importorskip("torch").__version__ < "2.7"
    return pytest.mark.xfail(is_older, reason=reason, strict=True)
