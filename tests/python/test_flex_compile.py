"""flex_attention under torch.compile and torch.export."""

import pytest
from device import DEVICE
from flex_reference import assert_matches, blocks, calls, qkv  # noqa: F401
from reference import distance

import attnjit

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("gpu")
BACKENDS = ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)]


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    if torch.__version__ < "2.11":
        pytest.skip("torch is too old")
    torch._dynamo.reset()


def compiled(function=attnjit.flex_attention, backend="aot_eager", **keywords):
    return torch.compile(function, backend=backend, fullgraph=True, **keywords)


def documents(cut, length=300):
    document = (torch.arange(length, device=DEVICE) >= cut).int()
    return blocks(lambda b, h, i, j: (document[i] == document[j]) & (i >= j), length, length)


@pytest.mark.full
@pytest.mark.parametrize("backend", [*BACKENDS, "eager"])
def test_captured_tensors_get_their_gradients(backend):
    table = torch.randn(2, 360, device=DEVICE, requires_grad=True)
    gain = torch.tensor(0.3, device=DEVICE, requires_grad=True)

    def score_mod(s, _b, h, i, j):
        return s * gain.exp() + table[h, j - i]

    attend = compiled(backend=backend)
    assert_matches(qkv(), score_mod, learned=[table, gain], attend=attend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_block_mask_from_outside_takes_its_fastest_form_with_no_new_graph(backend, calls):
    attend = compiled(backend=backend)
    assert_matches(qkv(300, 300), None, documents(130), attend=attend)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for cut, form in ((140, "cu_seqlens_q"), (300, "causal")):
            assert_matches(qkv(300, 300), None, documents(cut), attend=attend)
            assert form in calls[-1]
            assert "block_mask" not in calls[-1]


@pytest.mark.full
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_mask_and_a_learned_bias_go_together(backend):
    bias = torch.randn(2, 300, 300, device=DEVICE, requires_grad=True)
    mods = lambda s, b, h, i, j: s + bias[h, i, j], documents(130)
    assert_matches(qkv(300, 300), *mods, learned=[bias], attend=compiled(backend=backend))


@pytest.mark.full
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_block_mask_may_be_made_in_the_graph(backend):
    def attend(q, k, v, document):
        block_mask = blocks(lambda b, h, i, j: (document[i] == document[j]) & (i >= j), 300, 300)
        return attnjit.flex_attention(q, k, v, None, block_mask)

    inputs, fast = qkv(300, 300), compiled(attend, backend)
    for cut in (130, 170):
        document = (torch.arange(300, device=DEVICE) >= cut).int()
        assert distance(fast(*inputs, document), attend(*inputs, document)) < 0.01


@pytest.mark.full
def test_lengths_and_numbers_may_be_symbolic():
    def attend(q, k, v, table, shift):
        def score_mod(s, _b, _h, i, j):
            return s + table[(i - j + shift) % table.shape[0]]

        return attnjit.flex_attention(q, k, v, score_mod)

    fast = compiled(attend, dynamic=True)
    for count, (length, shift) in enumerate([(50, 5), (70, 9)]):
        arguments = *qkv(length, length + 9), torch.randn(length + 3, device=DEVICE), shift
        with torch._dynamo.config.patch(error_on_recompile=count > 0):
            assert distance(fast(*arguments), attend(*arguments)) < 0.01


@pytest.mark.full
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_block_masks_lengths_may_be_symbolic(backend):
    attend = compiled(backend=backend, dynamic=True)
    for count, length in enumerate((300, 400)):
        with torch._dynamo.config.patch(error_on_recompile=count > 0):
            assert_matches(qkv(length, length), None, documents(130, length), attend=attend)


@pytest.mark.full
def test_torch_func_works_inside_the_graph():
    (q, k, v), block_mask = qkv(300, 300), documents(130)

    def loss(q):
        return attnjit.flex_attention(q, k, v, None, block_mask).float().square().sum()

    each_gradient, samples = torch.vmap(torch.func.grad(loss)), torch.stack([q, -q])
    assert distance(compiled(each_gradient)(samples), each_gradient(samples)) < 0.01


@pytest.mark.usefixtures("hardware")
def test_cuda_graphs_follow_a_new_block_mask():
    attend, inputs = compiled(backend="inductor", mode="reduce-overhead"), qkv(300, 300)
    for cut in (130, 140, 100, 300):
        block_mask = documents(cut)
        expected = attnjit.flex_attention(*inputs, None, block_mask)
        assert distance(attend(*inputs, None, block_mask), expected) < 0.01


def test_a_refusal_has_the_users_line():
    def score_mod(s, *_):
        return torch.digamma(s)

    line = score_mod.__code__.co_firstlineno + 1
    with pytest.raises(Exception, match=f"aten.digamma, at {__file__}:{line}"):
        compiled()(*qkv(), score_mod)


@pytest.mark.full
@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_holds_the_mods(strict, tmp_path):
    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Parameter(torch.randn(2, 600, device=DEVICE))
            self.block_mask = documents(130)

        def forward(self, q, k, v):
            def score_mod(s, _b, h, i, j):
                return s + self.table[h, i - j]

            return attnjit.flex_attention(q, k, v, score_mod, self.block_mask)

    layer, inputs = Layer(), tuple(qkv(300, 300))
    torch.export.save(torch.export.export(layer, inputs, strict=strict), tmp_path / "layer.pt2")
    with torch.no_grad():
        loaded = torch.export.load(tmp_path / "layer.pt2").module()
        assert distance(loaded(*inputs), layer(*inputs)) < 0.01
