"""The Python examples, against plain attention in fp64."""

import pytest
from pages import each

import attnjit

torch = pytest.importorskip("torch")

ROUNDING = 0.02  # Relative distance. bf16 gives under a third of it.


@pytest.fixture(autouse=True)
def gpu(own_cache, build, monkeypatch):  # noqa: ARG001 (it must come after own_cache)
    if not torch.cuda.is_available():
        pytest.skip("no GPU")
    monkeypatch.setenv("ATTNJIT_CACHE_DIR", str(build / "tests/python-kernels"))
    torch.manual_seed(0)


def random(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def run(block, **names):
    """Among `q`, `k`, `v` and `d_out`, of two sequences with four heads."""
    tensors = {name: random(2, 160, 4, 64) for name in ("q", "k", "v", "d_out")}
    if "out.backward(" in block.text:
        for name in "qkv":
            tensors[name].requires_grad_()
    return block.run(attnjit=attnjit, torch=torch, **tensors | names)


def plain(q, k, v, seen=None, mod=lambda scores: scores):
    scores = mod(torch.einsum("bihd,bjhd->bhij", q.double(), k.double()) * q.shape[3] ** -0.5)
    scores = scores if seen is None else scores.masked_fill(~seen, -torch.inf)
    return torch.einsum("bhij,bjhd->bihd", scores.softmax(-1), v.double())


def assert_near(found, wanted, within=ROUNDING):
    assert found.shape == wanted.shape
    assert (found.double() - wanted.double()).norm() < within * wanted.double().norm()


def assert_causal(names, gradients=None):
    inputs = [names[name].detach().double().requires_grad_() for name in "qkv"]
    length = inputs[0].shape[1]
    wanted = plain(*inputs, torch.ones(length, length, device="cuda", dtype=torch.bool).tril())
    assert_near(names["out"], wanted)
    if gradients is not None:
        wanted.backward(names["d_out"].double())
        for found, tensor in zip(gradients, inputs, strict=True):
            assert_near(found, tensor.grad)


@each("python", "out.backward(d_out)")
def test_autograd(block):
    names = run(block)
    assert_causal(names, [names[name].grad for name in "qkv"])


@each("python", "attnjit.backward(")
def test_the_backward_pass_by_itself(block):
    names = run(block)
    assert_causal(names, [names[f"d_{name}"] for name in "qkv"])


@each("python", "attnjit.activate()")
def test_activation(block, monkeypatch):
    monkeypatch.setattr("attnjit.integrations.pytorch.rule.LEAST_FLOPS", 0)
    try:
        names = run(block)
    finally:
        attnjit.deactivate()
    assert torch.equal(
        names["out"], attnjit.scaled_dot_product_attention(*map(names.get, "qkv"), is_causal=True)
    )


@each("python", "attnjit.activate(flash_attn=True)")
def test_flash_attentions_packages(block):
    try:
        assert_causal(run(block))
    finally:
        attnjit.deactivate()


@each("python", "torch.export.save(")
def test_a_saved_program(block, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_causal(run(block))


@each("python", "context_parallel_attention(")
def test_context_parallelism(block, tmp_path, monkeypatch):
    """On a ring of one. tests/python/test_context_parallel.py has two."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        assert_causal(run(block, group=torch.distributed.group.WORLD))
    finally:
        torch.distributed.destroy_process_group()


@each("python", "mask_mod=")
def test_mods(block):
    documents = (torch.arange(320, device="cuda", dtype=torch.int32) // 70).view(2, 160)
    names = run(block, q=random(2, 160, 4, 64) * 32, document_ids=documents)  # The cap then bites.
    seen = documents[:, None, :, None] == documents[:, None, None, :]
    inputs = [names[name] for name in "qkv"]
    assert_near(names["out"], plain(*inputs, seen, lambda scores: 50 * (scores / 50).tanh()))


@each("python", "attnjit.sparse_attention(")
def test_sparse_attention(block):
    names = run(block)
    keys = names["latent"][names["chosen"][0, 0].long()][None].expand(1, -1, 128, -1)
    assert_near(names["out"][None, :1], plain(names["q"][None, :1], keys, keys[..., :512]))


@each("python", "bidirectional_ranges=")
def test_bidirectional_ranges(block):
    names, keys = run(block), torch.arange(160, device="cuda")
    seen = (keys <= keys[:, None]) | (keys[:, None] >= 4)
    assert_near(names["out"], plain(*(names[name] for name in "qkv"), seen))


@each("python", "attnjit.query(")
def test_a_query(block):
    assert run(block)["support"].family == "hopper"


@pytest.fixture
def fp8():
    if torch.version.hip is not None or torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("no NVIDIA GPU with FP8")


@pytest.mark.usefixtures("fp8")
@each("python", "(q, k, v, quantize=")
def test_a_call_that_quantises(block):
    names = run(block)
    assert_near(names["out"], plain(*map(names.get, "qkv")), within=0.08)  # e4m3 gives 0.05.


@pytest.mark.usefixtures("fp8")
@each("python", "attnjit.activate(quantize=")
def test_activation_in_8_bits(block, monkeypatch):
    monkeypatch.setattr("attnjit.integrations.pytorch.rule.LEAST_FLOPS", 0)
    monkeypatch.setattr("attnjit.integrations.pytorch.quantizing.LEAST_LENGTH", 0)
    names = run(block)
    q, k, v, out = (names[name].transpose(1, 2) for name in ("q", "k", "v", "out"))
    assert torch.equal(out, attnjit.flash_attn_func(q, k, v, quantize="fp8", fast_softmax=True))


@pytest.mark.usefixtures("fp8")
@each("python", "attnjit.quantize(")
def test_an_8_bit_cache(block):
    tensors = {"q": random(2, 1, 8, 128), "k": random(2, 500, 2, 128), "v": random(2, 500, 2, 128)}
    names = run(block, **tensors)
    k, v = (tensors[name].repeat_interleave(4, 2) for name in "kv")
    assert_near(names["out"], plain(tensors["q"], k, v), within=0.08)  # e4m3 gives half of it.


@each("python", '"kv_format": "token_scales"')
def test_appending_with_scales(block):
    k, v, slots = random(3, 2, 64), random(3, 2, 64), torch.tensor([17, 2, 63], device="cuda")
    pools = {name: random(4, 16, 2, 64) for name in ("k_pool", "v_pool")}
    names = run(block, k=k, v=v, slots=slots, **pools)
    stored = names["v_rows"] * names["v_scales"][..., None]
    assert_near(stored.flatten(0, 1)[slots], v, within=0.02)


@each("python", "rotary_positions=positions")
def test_appending_by_slots(block):
    q, k, v = random(3, 4, 64), random(3, 2, 64), random(3, 2, 64)
    pools = {name: random(4, 16, 2, 64) for name in ("k_pool", "v_pool")}
    slots, positions = (torch.tensor(row, device="cuda") for row in ([17, 2, 63], [8, 0, 3]))
    angles = torch.rand(9, 32, device="cuda") * 6

    def rotated(x):
        pairs = torch.view_as_complex(x.float().unflatten(-1, (32, 2)))
        turns = torch.complex(angles.cos(), angles.sin())[positions, None]
        return torch.view_as_real(pairs * turns).flatten(-2)

    wanted_q = rotated(q)
    tables = {"cos": angles.cos(), "sin": angles.sin(), "positions": positions}
    run(block, q=q, k=k, v=v, slots=slots, **pools, **tables)
    assert_near(q, wanted_q)
    assert_near(pools["k_pool"].flatten(0, 1)[slots], rotated(k))
    assert torch.equal(pools["v_pool"].flatten(0, 1)[slots], v)


@each("python", "register_transformers(")
def test_transformers(block, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("USE_HUB_KERNELS", "0")  # By default, loading a model downloads some.
    transformers = pytest.importorskip("transformers", minversion="5.17")
    sizes = {"hidden_size": 256, "intermediate_size": 128, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=200, num_hidden_layers=1, **sizes)
    saved = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    saved.save_pretrained(tmp_path / "model")
    names = {"AutoModelForCausalLM": transformers.AutoModelForCausalLM}
    model = run(block, name=str(tmp_path / "model"), **names)["model"]
    assert (model.config._attn_implementation, model.dtype) == ("attnjit", torch.bfloat16)
    words = torch.randint(3, 200, (2, 160))
    with torch.no_grad():
        found = model.to("cuda")(words.to("cuda")).logits
        assert_near(found.cpu(), saved.eval()(words).logits, within=0.04)


@each("python", "table.derivative")
def test_a_learned_table(block):
    names = run(block)
    table = names["table"].detach().double().requires_grad_()
    places = torch.arange(160, device="cuda")
    index = (places - places[:, None]).clamp(-127, 127) + 127
    wanted = plain(*(names[name] for name in "qkv"), mod=lambda scores: scores + table[:, index])
    wanted.sum().backward()
    assert_near(names["table"].grad, table.grad)


@each("python", "attnjit.flex_attention(")
def test_flex_attention(block):
    names = run(block)
    table = names["table"].detach().double().requires_grad_()
    places = torch.arange(1024, device="cuda")
    distance = places[:, None] - places
    inputs = (names[name].transpose(1, 2) for name in ("query", "key", "value"))
    wanted = plain(*inputs, (distance >= 0) & (distance < 256), lambda x: x + table[:, distance])
    wanted.sum().backward()
    assert_near(names["result"].transpose(1, 2), wanted)
    assert_near(names["table"].grad, table.grad)


@each("python", "prefix_table")
def test_a_shared_prefix(block):
    names = run(block)
    for request, length in enumerate(names["own_lengths"].tolist()):
        pages = torch.cat([names["prefix_table"][0], names["own_table"][request]])
        keys = names["shared"] * names["page"] + length
        k, v = (names[n][pages].flatten(0, 1)[None, :keys].repeat_interleave(4, 2) for n in "kv")
        assert_near(names["out"][request], plain(names["q"][None, None, request], k, v)[0, 0])
