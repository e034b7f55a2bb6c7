"""The less usual masks of transformers, and what is refused."""

import re

import pytest
from device import DEVICE
from reference import distance, integers, random
from tiny_models import (
    LENGTH,
    TOLERANCE,
    WORDS,
    create_causal_mask,
    generated_and_wanted,
    left_padded,
    real_logits,
    require_traceable_models,
    tiny,
    torch,
    transformers,
)

import attnjit

pytestmark = pytest.mark.usefixtures("gpu")


def test_generation_with_a_static_cache():
    options = {"cache_implementation": "static", "disable_compile": True}
    assert distance(*generated_and_wanted("gemma2", **options)) < TOLERANCE


@torch.no_grad()
@pytest.mark.parametrize(
    "rows", [slice(1, 2), *(pytest.param(slice(end), marks=pytest.mark.full) for end in (1, 3))]
)
def test_the_chunks_of_llama_4_are_the_kernels_own_if_all_rows_start_alike(rows, monkeypatch):
    from attnjit._torch import model_attention

    chunks, attend = set(), model_attention.attend
    monkeypatch.setattr(
        model_attention,
        "attend",
        lambda call: chunks.add(call.get("attention_chunk")) or attend(call),
    )
    words, real = (tensor[rows] for tensor in left_padded().values())
    ours, cut = tiny("llama4_text", "attnjit").half(), 125
    prompt = ours(words[:, :cut], real[:, :cut])
    rest = ours(words[:, cut:], real, past_key_values=prompt.past_key_values)
    found = torch.cat([prompt.logits, rest.logits], 1)
    wanted = tiny("llama4_text", "eager")(words, real, use_cache=False).logits
    assert distance(found[real.bool()], wanted[real.bool()]) < TOLERANCE
    assert (40 in chunks) == (len(words) == 1)


@pytest.mark.parametrize("additive", [False, True])
def test_a_callers_own_4d_mask(additive):
    batch = left_padded()
    seen = torch.rand(3, 1, LENGTH, LENGTH, device=DEVICE) < 0.3
    added = torch.where(seen, 0, torch.finfo(torch.float16).min)
    ours = tiny("llama", "attnjit").half()
    found = real_logits(ours, batch, attention_mask=added.half() if additive else seen)
    wanted = real_logits(tiny("llama", "eager"), batch, attention_mask=added)
    assert distance(found, wanted) < TOLERANCE


def test_only_an_unknown_pattern_takes_memory_for_each_score():
    def mask(implementation, **overlay):
        config, embeddings = tiny("llama", implementation).config, torch.empty(3, LENGTH, 0)
        return create_causal_mask(
            config, embeddings.to(DEVICE), left_padded()["attention_mask"], **overlay
        )

    assert mask("attnjit").real_keys.shape == (3, LENGTH)
    prefix = {"or_mask_function": lambda _batch, _head, _query, key: key < 50}
    assert torch.equal(mask("attnjit", **prefix), mask("sdpa", **prefix))


@torch.no_grad()
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("use_cache", [False, True])
def test_each_row_of_a_batch_may_be_packed(use_cache, compiled):
    if compiled:
        require_traceable_models()
    positions = torch.arange(LENGTH, device=DEVICE) % integers(40, 135, LENGTH)[:, None]
    batch = {"input_ids": left_padded()["input_ids"], "position_ids": positions}
    ours = tiny("llama", "attnjit").half()
    ours = torch.compile(ours, fullgraph=True, backend="eager") if compiled else ours
    wanted = tiny("llama", "eager")(**batch, use_cache=False).logits
    assert distance(ours(**batch, use_cache=use_cache).logits, wanted) < TOLERANCE


@torch.no_grad()
@pytest.mark.parametrize("padded_positions", [False, True])
def test_positions_do_not_split_a_row_that_has_a_mask(padded_positions):
    positions = torch.arange(LENGTH, device=DEVICE)[None]
    positions = (positions - 70).clamp(min=0) if padded_positions else positions % 75
    words = left_padded()["input_ids"][:1]
    batch = {"input_ids": words, "attention_mask": torch.ones_like(words)}
    found = tiny("llama", "attnjit").half()(**batch, position_ids=positions).logits
    assert (
        distance(found, tiny("llama", "eager")(**batch, position_ids=positions).logits) < TOLERANCE
    )


@torch.no_grad()
def test_the_starts_of_documents_count_beside_padding():
    batch = {name: tensor[1:2] for name, tensor in left_padded().items()}
    starts = dict.fromkeys(["cu_seq_lens_q", "cu_seq_lens_k"], integers(0, 100, LENGTH))
    found = tiny("llama", "attnjit").half()(**batch, **starts).logits
    for rows in (slice(70, 100), slice(100, LENGTH)):
        wanted = tiny("llama", "eager")(batch["input_ids"][:, rows]).logits
        assert distance(found[:, rows], wanted) < TOLERANCE


@torch.no_grad()
def test_the_position_bias_of_t5():
    def encode(implementation, dtype):
        sizes = {"d_model": 256, "d_ff": 128, "num_layers": 2, "num_heads": 4}
        config = transformers.T5Config(
            vocab_size=WORDS, **sizes, attn_implementation=implementation
        )
        torch.manual_seed(0)
        model = transformers.T5EncoderModel(config)
        model.encoder.block[0].layer[0].SelfAttention.relative_attention_bias.weight.normal_(0, 3)
        return model.to(DEVICE, dtype).eval()(**batch).last_hidden_state

    attnjit.register_transformers()
    batch = left_padded()
    assert distance(encode("attnjit", torch.float16), encode("eager", torch.float32)) < TOLERANCE


def test_a_model_that_adds_keys_to_those_of_its_mask_is_right_or_refused():
    """Older transformers extend only a mask that is a tensor, and leave ours as it is."""
    batch = left_padded()
    try:
        found = real_logits(tiny("deepseek_v4", "attnjit"), batch)
    except attnjit.Error as error:
        refusal = str(error)
    else:
        assert distance(found, real_logits(tiny("deepseek_v4", "eager"), batch)) < 1e-3
        return
    assert re.search(rf"key\.shape\[2\] is 187: .* made for {LENGTH}", refusal)


def test_a_model_that_extends_a_tensor_mask_with_a_bias_gets_an_additive_one():
    def mask(implementation):
        config = tiny("deepseek_v4", implementation).config
        embeddings = torch.empty(3, LENGTH, 0, device=DEVICE)
        return create_causal_mask(config, embeddings, None, allow_is_causal_skip=False)

    assert mask("attnjit").dtype == torch.float32
    assert torch.equal(mask("attnjit"), mask("eager"))


@pytest.mark.parametrize("padded", [False, True])
def test_only_the_lengths_that_a_mask_depends_on_must_match(padded):
    from attnjit._torch.model_attention import attention

    masks, config = transformers.masking_utils, tiny("llama", "attnjit").config
    real = left_padded()["attention_mask"] if padded else None
    one_token = torch.empty(3, 1, 0, device=DEVICE)
    q = k = random(3, 4, LENGTH, 64, dtype=torch.float16)
    found = attention(None, q, k, k, masks.create_bidirectional_mask(config, one_token, real))[0]
    seen = real[:, None, None].bool() if padded else None
    wanted = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), k.float(), seen)
    assert distance(found.transpose(1, 2), wanted) < TOLERANCE
    with pytest.raises(attnjit.Error, match=r"query\.shape\[2\] is 150"):
        attention(None, q, k, k, create_causal_mask(config, one_token, real))


def test_attention_weights_are_refused():
    with pytest.raises(attnjit.Error, match="output_attentions is given"):
        real_logits(tiny("llama", "attnjit").half(), left_padded(), output_attentions=True)
