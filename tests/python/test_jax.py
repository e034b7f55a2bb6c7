"""attnjit.jax, against JAX's own attention in fp32."""

import inspect
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from device import EMULATED
from jax_device import jax

import attnjit
from attnjit.jax import dot_product_attention

jnp = jax.numpy
pytestmark = pytest.mark.usefixtures("gpu")

ours = partial(dot_product_attention, is_causal=True)
theirs = partial(jax.nn.dot_product_attention, is_causal=True)


@pytest.fixture
def gpu(shared_kernels):  # noqa: ARG001
    if not EMULATED and jax.default_backend() != "gpu":
        pytest.skip("JAX has no GPU")


def random(*shapes, dtype=jnp.bfloat16):
    generator = np.random.default_rng(sum(map(sum, shapes)))
    return [jnp.asarray(generator.normal(size=shape).astype(dtype)) for shape in shapes]


def qkv(*leading, q_len=70, kv_len=90):
    return random((*leading, q_len, 4, 64), *[(*leading, kv_len, 2, 64)] * 2)


def with_gradients(function, inputs):
    def run(*inputs):
        out, back = jax.vjp(function, *inputs)
        return out, *back(random(out.shape)[0].astype(out.dtype))

    with jax.default_matmul_precision("highest"):
        return jax.jit(run)(*inputs)


def assert_matches(function, reference, inputs):
    """The output and each gradient err at most three times as much as the reference in bf16."""
    exact = with_gradients(reference, [array.astype(jnp.float32) for array in inputs])
    found, usual = with_gradients(function, inputs), with_gradients(reference, inputs)
    for index, arrays in enumerate(zip(found, usual, exact, strict=True)):
        assert (arrays[0].shape, arrays[0].dtype) == (arrays[1].shape, arrays[1].dtype)
        own, rounded, truth = (np.asarray(array).astype(np.float64) for array in arrays)
        allowed = 3 * abs(rounded - truth).max() + 2**-7 * abs(truth).max()
        assert abs(own - truth).max() <= allowed, f"result {index}"


def assert_transformed_matches(transform, inputs):
    assert_matches(transform(ours), transform(theirs), inputs)


def masked(function, q, k, v, bias, **more):
    """Every option at once. Each query still sees a key."""
    batch = q.shape[0]
    places = np.arange(70)[:, None], np.arange(90)
    return function(
        q,
        k,
        v,
        bias,
        (places[0] + 2 * places[1]) % 5 != 1,
        scale=0.2,
        is_causal=False,
        local_window_size=(40, 7),
        query_seq_lengths=np.array([70, 51][:batch], np.int32),
        key_value_seq_lengths=np.array([45, 90][:batch], np.int32),
        **more,
    )


def test_the_arguments_are_those_of_jax():
    own, jaxs = (
        [(p.name, p.kind, p.default) for p in inspect.signature(f).parameters.values()]
        for f in (dot_product_attention, jax.nn.dot_product_attention)
    )
    assert own[: len(jaxs)] == jaxs


def test_causal_grouped_attention_and_its_gradients():
    assert_matches(ours, theirs, qkv(2, q_len=130))


@pytest.mark.parametrize(
    ("shape", "deterministic"),
    [((4, 1, 90), True), pytest.param((2, 4, 70, 90), False, marks=pytest.mark.full)],
)
def test_bias_mask_window_and_lengths(shape, deterministic):
    function = partial(masked, ours, deterministic=deterministic)
    assert_matches(function, partial(masked, theirs), qkv(2) + random(shape))


@pytest.mark.full
def test_the_residual_is_jaxs_and_has_no_gradient():
    inputs = qkv(2)
    found, wanted = (f(*inputs, return_residual=True)[1] for f in (ours, theirs))
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    np.testing.assert_allclose(found.astype(float), wanted.astype(float), rtol=2**-7, atol=2**-9)
    loss = jax.grad(lambda *x: ours(*x, return_residual=True)[1].sum())
    assert not loss(*inputs).any()


@pytest.mark.full
def test_a_scale_may_be_learned():
    def scaled(function):
        return lambda q, k, v, scale: function(q, k, v, scale=scale)

    inputs = [array.astype(jnp.float32) for array in qkv(2)]
    assert_transformed_matches(scaled, [*inputs, jnp.float32(0.25)])


def test_a_bias_that_is_not_learned_gets_no_memory_for_a_gradient():
    q, k, v, bias = qkv(2) + random((2, 4, 70, 90))
    gradient = partial(jax.grad, lambda q, bias: ours(q, k, v, bias).sum())
    for learned in ((0,), (0, 1)):
        text = jax.jit(gradient(learned)).lower(q, bias).as_text()
        assert ("2x4x70x90xf32" in text) == (1 in learned)


def test_vmap_makes_one_launch_and_may_nest():
    def twice(function):
        return jax.vmap(jax.vmap(function, in_axes=(1, None, None)), in_axes=(None, 0, 0))

    inputs = [random((70, 3, 4, 64))[0], *qkv(2)[1:]]
    assert_transformed_matches(twice, inputs)
    text = jax.jit(twice(ours)).lower(*inputs).as_text()
    assert text.count("custom_call @attnjit") == 1
    assert "while" not in text


@pytest.mark.full
def test_vmap_of_grad_gives_each_instance_its_gradient_of_a_shared_bias():
    def each_gradient(function, q, k, v, bias):
        def loss(bias, q):
            return masked(function, q, k, v, bias)[..., 0].astype(jnp.float32).sum()

        return jax.jit(jax.vmap(jax.grad(loss), in_axes=(None, 0)))(bias, q)

    inputs = [random((3, 2, 70, 4, 64))[0], *qkv(2)[1:], *random((1, 4, 70, 90))]
    found = np.asarray(each_gradient(ours, *inputs), float)
    wanted = np.asarray(each_gradient(theirs, *(x.astype(jnp.float32) for x in inputs)), float)
    assert found.shape == (3, 1, 4, 70, 90)
    assert np.linalg.norm(found - wanted) < 0.01 * np.linalg.norm(wanted)


@pytest.mark.full
def test_it_runs_in_a_scan_under_a_checkpoint():
    def layers(function):
        def layer(k, v, q, _):
            return function(q, k, v), None

        return lambda q, k, v: jax.lax.scan(jax.checkpoint(partial(layer, k, v)), q, length=2)[0]

    assert_transformed_matches(layers, qkv(2))


def test_shard_map_sums_the_gradients_of_what_the_devices_share():
    devices = jax.devices()[:2]
    spec, mesh = jax.P("batch"), jax.sharding.Mesh(devices, ("batch",))

    def shared_keys(function):
        return jax.vmap(function, in_axes=(0, None, None))

    sharded = jax.shard_map(
        shared_keys(ours), mesh=mesh, in_specs=(spec, jax.P(), jax.P()), out_specs=spec
    )
    assert_matches(sharded, shared_keys(theirs), [qkv(2)[0], *qkv()[1:]])


@pytest.mark.full
def test_a_program_holds_no_address_and_can_be_exported():
    inputs = qkv(2)
    gradient = jax.grad(lambda *x: ours(*x, deterministic=True).sum())
    texts = []
    for _ in range(2):
        jax.clear_caches()
        texts.append(jax.jit(gradient).lower(*inputs).as_text())
    assert texts[0] == texts[1]
    allowed = [jax.export.DisabledSafetyCheck.custom_call("attnjit_attention")]
    exported = jax.export.export(jax.jit(gradient), disabled_checks=allowed)(*inputs)
    assert (exported.call(*inputs) == gradient(*inputs)).all()


def test_a_query_that_sees_no_key_gets_zero():
    q, k, v = qkv(2)
    assert not ours(q, k[:, :0], v[:, :0]).any()
    assert ours(q[:0], k[:0], v[:0]).shape == (0, 70, 4, 64)


def test_a_bad_argument_is_refused_by_its_name():
    q, k, v = qkv(2)
    for field, change in {
        "query.dtype": {"query": q.astype(jnp.int8)},
        "query.ndim": {"query": q[None]},
        "key": {"key": "text"},
        "key.shape": {"key": jnp.concatenate([k, k])},
        "value.shape[1]": {"value": v[:, 1:]},
        "bias.shape": {"bias": jnp.zeros((70, 91))},
        "mask.dtype": {"mask": jnp.ones((70, 90))},
        "scale": {"scale": "text"},
        "query_seq_lengths.dtype": {"query_seq_lengths": [1.0, 2.0]},
        "key_value_seq_lengths.shape": {"key_value_seq_lengths": [1]},
        "local_window_size": {"local_window_size": (3, -1)},
        "implementation": {"implementation": "cudnn"},
    }.items():
        with pytest.raises(attnjit.Error) as caught:
            ours(**{"query": q, "key": k, "value": v} | change)
        assert caught.value.field == field


def test_a_failed_launch_raises_with_the_librarys_message(tmp_path):
    attnjit.configure(cache_dir=tmp_path, compile="forbid")
    try:
        with pytest.raises(jax.errors.JaxRuntimeError, match="attnjit warm"):
            ours(*qkv(2)).block_until_ready()
    finally:
        attnjit.configure()


def test_jax_is_imported_only_on_request_and_torch_never():
    script = (
        f"import sys; sys.path = {sys.path}; import attnjit; assert 'jax' not in sys.modules; "
        "attnjit.jax.dot_product_attention; assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
