"""Models of transformers in fp16, against their `eager` attention in fp32."""

import pytest
from reference import distance
from tiny_models import TOLERANCE, generated_and_wanted, left_padded, real_logits, tiny

pytestmark = pytest.mark.usefixtures("gpu")

DECODERS = ["llama", "gemma2", "gpt_oss", "deepseek_v3"]
CLEARLY = 4 * TOLERANCE


@pytest.mark.parametrize("family", [*DECODERS, "bert"])
def test_logits_with_left_padding(family):
    batch, eager = left_padded(), tiny(family, "eager")
    wanted = real_logits(eager, batch)
    assert distance(real_logits(tiny(family, "attnjit").half(), batch), wanted) < TOLERANCE
    assert distance(real_logits(eager, batch, attention_mask=None), wanted) > CLEARLY


@pytest.mark.parametrize("family", DECODERS)
def test_cached_generation(family):
    assert distance(*generated_and_wanted(family)) < TOLERANCE


@pytest.mark.parametrize(
    ("family", "change"),
    [
        ("llama", {"is_causal": False}),
        ("gemma2", {"sliding_window": 13}),
        ("gemma2", {"attn_logit_softcapping": None}),
        ("gemma2", {"query_pre_attn_scalar": 64}),
        ("gpt_oss", {"sliding_window": 13}),
    ],
)
def test_a_lost_feature_would_show(family, change):
    batch = left_padded()
    logits = (real_logits(tiny(family, "eager", **changes), batch) for changes in (change, {}))
    assert distance(*logits) > CLEARLY


def test_lost_sinks_would_show():
    batch, eager = left_padded(), tiny("gpt_oss", "eager")
    wanted = real_logits(eager, batch)
    for layer in eager.model.layers:
        layer.self_attn.sinks.data.fill_(-100)
    assert distance(real_logits(eager, batch), wanted) > CLEARLY
