"""The JAX example, against JAX's own attention."""

import os

import numpy as np
import pytest
from pages import each

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Other tests share the GPU.
jax = pytest.importorskip("jax")


@each("python", "attnjit.jax")
def test_jit_and_grad(block, build, monkeypatch):
    if jax.default_backend() != "gpu":
        pytest.skip("JAX has no GPU")
    monkeypatch.setenv("ATTNJIT_CACHE_DIR", str(build / "tests/python-kernels"))
    q, k, v = jax.random.normal(jax.random.key(0), (3, 2, 160, 4, 64), "bfloat16")
    names = block.run(q=q, k=k, v=v)
    names["dot_product_attention"] = jax.nn.dot_product_attention
    wanted = jax.grad(lambda *x: names["loss"](*x))(*(x.astype("float32") for x in (q, k, v)))
    assert np.linalg.norm(np.asarray(names["d_q"], float) - wanted) < 0.02 * np.linalg.norm(wanted)
