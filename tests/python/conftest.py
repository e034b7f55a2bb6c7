import pytest


@pytest.fixture
def shared_kernels(own_cache, build, monkeypatch):  # noqa: ARG001 (it must come after own_cache)
    """One cache for all files, since a kernel takes seconds to compile."""
    monkeypatch.setenv("ATTNJIT_CACHE_DIR", str(build / "tests/python-kernels"))


@pytest.fixture
def gpu(shared_kernels):  # noqa: ARG001
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("no GPU")
    torch.manual_seed(0)
