"""Models of transformers that hand their attention the `indices` of chosen keys."""

import pytest
from device import DEVICE
from reference import distance, plain, random
from tiny_models import LENGTH, TOLERANCE, left_padded, tiny, torch

import attnjit

model_attention = pytest.importorskip("attnjit._torch.model_attention")

pytestmark = pytest.mark.usefixtures("gpu")

KEYS, CHOSEN = 70, 12


@pytest.fixture
def routes(monkeypatch):
    """Whether each call was a sparse one."""
    made, attend = [], model_attention.attend

    def spy(call):
        made.append("key_indices" in call)
        return attend(call)

    monkeypatch.setattr(model_attention, "attend", spy)
    return made


def both_deepseeks():
    """In fp32 and with one layer, so that both choose the same keys."""
    return (tiny("deepseek_v32", name) for name in ("attnjit", "eager"))


def test_deepseek_v32_generates_as_with_eager(routes):
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    found, wanted, dense = (
        torch.stack(model.generate(**left_padded(), do_sample=False, **options).logits)
        for model in (*both_deepseeks(), tiny("deepseek_v32", "eager", index_topk=2 * LENGTH))
    )
    assert routes == [False, True, True]
    assert distance(found, wanted) < TOLERANCE / 100
    assert distance(dense[0], wanted[0]) > 4 * TOLERANCE


@pytest.mark.full
def test_deepseek_v32_has_eagers_logits_and_gradients():
    batch, results = left_padded(), []
    for model in both_deepseeks():
        logits = model.train()(**batch).logits[batch["attention_mask"].bool()]
        logits.square().mean().backward()
        results.append([logits, *(p.grad for p in model.parameters() if p.grad is not None)])
    assert all(distance(a, b) < TOLERANCE / 100 for a, b in zip(*results, strict=True))


def attend(q, k, v, mask, indices, **keywords):
    operands = (tensor.transpose(1, 2) for tensor in (q, k, v))
    layer = torch.nn.Identity()
    return model_attention.attention(layer, *operands, mask, indices=indices, **keywords)[0]


@pytest.mark.parametrize(
    ("kind", "is_sparse"),
    [
        ("boolean", True),
        ("additive", True),
        ("bias", False),
        ("trained", False),
        pytest.param("none", False, marks=pytest.mark.full),
    ],
)
def test_a_query_sees_the_keys_that_are_chosen_and_not_hidden(routes, kind, is_sparse):
    q, k, v = random(2, 3, 4, 64), random(2, KEYS, 2, 64), random(2, KEYS, 2, 64)
    q.requires_grad_(kind == "trained")
    indices = torch.randint(-9, KEYS + 9, (2, 3, CHOSEN), device=DEVICE, dtype=torch.int32)
    indices[..., :2] = 5  # It counts once.
    keys = torch.arange(KEYS, device=DEVICE)
    seen = (random(2, 1, 3, KEYS) > 0) | (keys == 5)
    bias = random(2, 1, 3, KEYS) * (kind == "bias")
    mask = seen if kind == "boolean" else bias.where(seen, torch.finfo(bias.dtype).min)
    if kind == "none":
        mask, seen = None, keys <= keys[-3:, None]
    sinks = 1 + random(4)
    found = attend(q, k, v, mask, indices, s_aux=sinks)

    chosen = (indices[:, None, :, :, None] == keys).any(3)
    exact = (tensor.double() for tensor in (q, k, v))
    wanted = plain(*exact, bias=bias.double().where(seen & chosen, -torch.inf), sinks=sinks)[0]
    assert routes == [is_sparse]
    assert found.requires_grad == q.requires_grad
    assert distance(found, wanted) < torch.finfo(q.dtype).eps


def test_indices_that_are_not_a_list_for_each_query_are_refused():
    q, k = random(2, 3, 4, 64), random(2, KEYS, 4, 64)
    with pytest.raises(attnjit.Error, match=r"indices\.shape .*\[2, 3, n\]"):
        attend(q, k, k, None, torch.zeros(2, 4, 3, CHOSEN, dtype=torch.int32))
