"""The backends of vLLM, through its real registry, config, layers and forward context."""

import pytest
from device import DEVICE
from installed import require_engine
from lossless import lossless
from reference import plain, random, torch

require_engine("vllm")

import vllm_stand_ins  # noqa: F401

# isort: split
from vllm.model_executor.layers.attention import (
    CrossAttention,
    EncoderOnlyAttention,
)
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm_layers import (
    DEEPSEEK,
    DIM,
    HEADS,
    KV_HEADS,
    LLAMA,
    NAME,
    PAGE,
    SCALE,
    Runner,
    decoder,
    engine,
    mla_layer,
    packed,
    sparse_model,
    steps_of,
)
from vllm_ranks import Ranks
from vllm_sparse import choose, sparse_stand_ins

pytestmark = pytest.mark.usefixtures("gpu")

FULL = pytest.mark.full
# A prompt in chunks, a follow-up turn, draft tokens and decodes, beside each other.
MIXED = steps_of((150, 40, 1), (1, 4, 1), (33, 1, 1))


def sequences(*shapes):
    return [random(3, 192, *shape) for shape in shapes]


def qkv(kv_heads=KV_HEADS):
    return sequences((HEADS, DIM), (kv_heads, DIM), (kv_heads, DIM))


def assert_attention(outs, tensors, reference):
    """Each request's output errs at most twice as much as `reference` does in its dtype."""
    for request, out in enumerate(outs):
        own = [tensor[None, request, : len(out)] for tensor in tensors]
        exact = reference(request, *(tensor.double() for tensor in own)).flatten(2)[0]
        usual = reference(request, *own).flatten(2)[0]
        allowed = 2 * (usual - exact).abs().max() + torch.finfo(out.dtype).eps * exact.abs().max()
        assert (out.flatten(1) - exact).abs().max() <= allowed, f"request {request}"


def causal(_request, *tensors):
    return plain(*tensors, causal=True)[0]


def test_a_layer_serves_mixed_steps():
    with engine() as config:
        tensors, runner = qkv(), decoder(config, scale=2 * SCALE)
        assert runner.layer.backend.name == "ATTNJIT"
        outs = runner.serve(tensors, MIXED)
    assert_attention(outs, tensors, lambda _, q, k, v: causal(_, 2 * q, k, v))


def test_a_layer_has_its_window_sinks_softcap_and_alibi():
    slopes = [0.5, 0.25, 0.125, 0.0]
    with engine() as config:
        tensors, sinks = qkv(), 2 + random(HEADS)
        options = {"per_layer_sliding_window": 20, "logits_soft_cap": 1.5, "alibi_slopes": slopes}
        outs = decoder(config, sinks=sinks, **options).serve(tensors, MIXED)

    def score(scores, distance):
        return 1.5 * (scores / 1.5).tanh() - scores.new_tensor(slopes)[:, None, None] * distance

    def reference(_, *own):
        return plain(*own, sinks=sinks, causal=True, left=19, mod=score)[0]

    assert_attention(outs, tensors, reference)


def test_an_fp8_cache_has_a_scale_for_each_head():
    with engine(kv_cache_dtype="fp8") as config:
        (q, k, v), runner = qkv(), decoder(config)
        scales = torch.tensor([[0.5, 0.125], [4, 0.25]], dtype=torch.float32)
        runner.layer._k_scale, runner.layer._v_scale = scales
        outs = runner.serve((q, k, v), MIXED)
    k, v = (
        ((tensor / scale[:, None]).to(torch.float8_e4m3fn).float() * scale[:, None]).bfloat16()
        for tensor, scale in zip((k, v), scales, strict=True)
    )
    assert_attention(outs, (q, k, v), causal)


@pytest.mark.parametrize(
    ("cache", "code", "group", "keys"),
    [
        ("int8_per_token_head", "int8", DIM, {"kv_format": "token_scales", "kv_dtype": "int8"}),
        pytest.param("fp8_per_token_head", "e4m3", DIM, {"kv_format": "token_scales"}, marks=FULL),
        pytest.param("nvfp4", "e2m1", 16, {"kv_format": "nvfp4"}, marks=FULL),
    ],
)
@pytest.mark.parametrize("is_token_major", [False, True])
def test_a_cache_with_scales_beside_each_token(
    entry_covers, cache, code, group, keys, is_token_major
):
    q, k, v = qkv()
    tensors = q, lossless(k, code, group), lossless(v, code, group)
    with engine(kv_cache_dtype=cache) as config, entry_covers("vllm", LLAMA, **keys):
        runner = decoder(config, is_token_major=is_token_major)
        if cache == "nvfp4":
            runner.layer._k_scale.fill_(0.5)
            runner.layer._v_scale.fill_(4)
        outs = runner.serve(tensors, steps_of((40, 1), (1, 4)))
    assert_attention(outs, tensors, causal)


@pytest.mark.parametrize("is_clamped", [False, True])
def test_the_tokens_of_an_image_see_each_other(is_clamped):
    images = {0: [(5, 60), (70, 149), (160, 180)], 2: [(3, 33)]}
    with engine() as config:
        config.model_config.is_mm_prefix_lm = True  # As for a vision model.
        options = {"per_layer_sliding_window": 20, "mm_prefix_clamp_sliding_window": is_clamped}
        tensors, steps = qkv(), steps_of((150, 40, 1), (1, 4, 1), (33, 0, 1))
        outs = decoder(config, **options).serve(tensors, steps, mm_req_doc_ranges=images)

    def reference(request, q, k, v):
        key = torch.arange(q.shape[1], device=q.device)
        query = key[:, None]
        in_window = query - key < 20
        seen = (key <= query) & in_window
        for first, last in images.get(request, []):
            image = (first <= query) & (query <= last) & (first <= key) & (key <= last)
            seen |= image & in_window if is_clamped else image
        if request == 2:  # Its image's last token came in a later step.
            seen[:33, 33] = False
        return plain(q, k, v, bias=torch.where(seen, 0, -torch.inf))[0]

    assert_attention(outs, tensors, reference)


def test_a_draft_step_of_a_vision_model_needs_no_lengths_on_the_host():
    with engine() as config:
        config.model_config.is_mm_prefix_lm = True
        tensors = qkv()
        outs = decoder(config).serve(tensors, steps_of((3, 1)), seq_lens_cpu_upper_bound=None)
    assert_attention(outs, tensors, causal)


def cache_spec():
    return AttentionSpec(PAGE, num_kv_heads=KV_HEADS, head_size=DIM, dtype=torch.bfloat16)


def test_an_encoders_window_reaches_both_ways():
    with engine() as config:
        layer = EncoderOnlyAttention(
            HEADS, DIM, SCALE, num_kv_heads=KV_HEADS, per_layer_sliding_window=20, prefix=NAME
        )
        tensors = qkv()
        outs = Runner(config, layer, cache_spec()).serve(tensors, steps_of((150,), (1,), (33,)))

    def near(scores, distance):
        return scores.masked_fill(distance.abs() >= 20, -torch.inf)

    assert_attention(outs, tensors, lambda _, *own: plain(*own, mod=near)[0])


def test_cross_attention_caches_the_encoders_keys_once():
    with engine() as config:
        layer = CrossAttention(HEADS, DIM, SCALE, num_kv_heads=KV_HEADS, prefix=NAME)
        (q, k, v), runner = qkv(), Runner(config, layer, cache_spec())
        encoded = [range(90), range(17), range(40)]
        lengths = torch.tensor([90, 17, 40], dtype=torch.int32)
        new_keys = iter([(packed(k, encoded), packed(v, encoded)), (None, None)])
        outs = runner.serve(
            [q],
            steps_of((4, 1), (2, 1), (1, 1)),
            lambda step, query: runner.run(step, query, *next(new_keys)),
            encoder_seq_lens=lengths,
            encoder_seq_lens_cpu=lengths.cpu().numpy(),
        )

    def reference(request, query):
        keys = (tensor[None, request, : lengths[request]].to(query.dtype) for tensor in (k, v))
        return plain(query, *keys)[0]

    assert_attention(outs, [q], reference)


def test_batch_invariant_mode_gives_chunks_the_bits_of_a_whole_prompt(monkeypatch):
    with engine() as config:
        monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
        tensors, runner = qkv(), decoder(config)
        in_steps = runner.serve(tensors, MIXED)[0]
        assert torch.equal(in_steps, runner.serve(tensors, steps_of((191,)))[0])


def test_ranks_that_each_keep_a_shard_of_the_keys_give_whole_attention():
    q, k, v = sequences((2 * HEADS, DIM), (1, DIM), (1, DIM))
    sinks = 2 + random(2 * HEADS)
    with engine() as config, Ranks(config, 2) as ranks:

        def serve(rank):
            heads = slice(rank * HEADS, (rank + 1) * HEADS)
            config.compilation_config.static_forward_context.clear()
            runner = decoder(config, kv_heads=1, sinks=sinks[heads])
            return ranks.sharded(runner).serve((q[:, :, heads], k, v), MIXED)

        outs = [torch.cat(parts, 1) for parts in zip(*ranks.run(serve), strict=True)]
    assert_attention(outs, (q, k, v), lambda _, *own: plain(*own, sinks=sinks, causal=True)[0])


def latent_inputs(cache):
    q, latents, ropes = sequences((HEADS, 192), (512,), (1, 64))
    if cache == "fp8":
        latents, ropes = (part.to(torch.float8_e4m3fn).bfloat16() for part in (latents, ropes))
    return q, lossless(latents, "e4m3", 128) if cache == "fp8_ds_mla" else latents, ropes


def mla_runner(config, **sparse):
    layer = mla_layer(config, **sparse)
    layer.process_weights_after_loading()
    layer._k_scale.fill_(0.5)
    runner = Runner(config, layer)
    run = runner.run
    runner.run = lambda step, *own: run(step, *own, output_shape=(len(own[0]), HEADS * 128))
    return runner


def expanded(layer, latent, rope):
    """K and V."""
    both = (latent @ layer.kv_b_proj.weight.to(latent.dtype).T).unflatten(-1, (HEADS, 256))
    return torch.cat([both[..., :128], rope.expand(-1, -1, HEADS, -1)], -1), both[..., 128:]


@pytest.mark.parametrize(
    "cache", ["auto", pytest.param("fp8", marks=FULL), pytest.param("fp8_ds_mla", marks=FULL)]
)
def test_mla_expands_long_queries_and_attends_to_the_latent_for_short_ones(cache):
    tensors = latent_inputs(cache)
    with engine("ATTNJIT_MLA", DEEPSEEK, kv_cache_dtype=cache) as config:
        runner = mla_runner(config)
        assert runner.layer.prefill_backend.get_name() == "ATTNJIT"
        # vLLM puts the short ones first.
        outs = runner.serve(tensors, steps_of((1, 4, 1), (33, 1, 1), (130, 1, 1)))
        later = runner.serve(tensors, steps_of((1, 1), (20, 129), (40, 140)))

    def reference(_, query, *cached):
        return causal(_, query, *expanded(runner.layer, *cached))

    assert_attention(outs, tensors, reference)
    assert_attention(later, tensors, reference)


def serve_sparse(config, tensors, steps, seen, **options):
    buffer = torch.full((512, config.model_config.hf_config.index_topk), -1, dtype=torch.int32)
    spans = iter(steps)
    with sparse_stand_ins():
        runner = mla_runner(config, use_sparse=True, topk_indices_buffer=buffer, **options)
        runner.layer.impl.reserve_workspace()

        def call(step, *own):
            choose(seen, next(spans), buffer)
            return runner.run(step, *own)

        outs = runner.serve(tensors, steps, call)

    def reference(request, query, *cached):
        length = query.shape[1]
        bias = torch.where(seen[request, :length, :length], 0, -torch.inf)
        return plain(query, *expanded(runner.layer, *cached), bias=bias, **options)[0]

    assert_attention(outs, tensors, reference)
    return runner.layer


def some_earlier_keys():
    return (random(3, 192, 192) > 0.5).tril() | torch.eye(192, device=DEVICE).bool()


@pytest.mark.parametrize(
    ("cache", "keys"),
    [
        ("fp8_ds_mla", {"kv_format": "mla_656"}),
        pytest.param("auto", {}, marks=FULL),
        pytest.param("fp8", {"kv_dtype": "fp8"}, marks=FULL),
    ],
)
def test_sparse_mla_attends_to_the_chosen_keys(entry_covers, cache, keys):
    model, tensors, seen = sparse_model(256), latent_inputs(cache), some_earlier_keys()
    seen[1, :130] = torch.ones_like(seen[1, :130]).tril()  # So vLLM expands this prompt.
    with (
        engine("ATTNJIT_MLA_SPARSE", model, kv_cache_dtype=cache) as config,
        entry_covers("vllm", model, **keys),
    ):
        layer = serve_sparse(config, tensors, steps_of((5, 4, 1), (130, 3, 1)), seen)
    assert layer.prefill_backend.get_name() == "ATTNJIT"


@FULL
@pytest.mark.parametrize("keys", [128, 256], ids=["too long", "with sinks"])
def test_sparse_mla_does_not_expand_a_prompt(keys):
    options = {"sinks": 2 + random(HEADS).float()} if keys == 256 else {}
    tensors, seen = latent_inputs("auto"), some_earlier_keys()
    with engine("ATTNJIT_MLA_SPARSE", sparse_model(keys)) as config:
        serve_sparse(config, tensors, steps_of((2,), (130,)), seen, **options)


@FULL
def test_ranks_that_each_keep_a_shard_of_the_chosen_keys_can_be_merged():
    """The first token has no key on the second rank."""
    q, latents = random(6, 2 * HEADS, 576), random(6, 1, 576)
    seen, spans = some_earlier_keys(), [range(6)]
    buffer = torch.empty(512, 128, dtype=torch.int32, device=DEVICE)
    with (
        engine("ATTNJIT_MLA_SPARSE", sparse_model()) as config,
        Ranks(config, 2) as ranks,
        sparse_stand_ins(),
    ):

        def attend(_rank):
            config.compilation_config.static_forward_context.clear()
            layer = mla_layer(config, use_sparse=True, topk_indices_buffer=buffer)
            layer.prefill_backend = None  # It would gather the ranks' keys.
            runner = ranks.sharded(Runner(config, layer))
            step, cache = runner.describe(spans), layer.kv_cache
            parts = latents[:, 0, :512], latents[..., 512:]
            layer.impl.do_kv_cache_update(*parts, cache, step.slot_mapping, "auto", layer._k_scale)
            choose(seen, spans, buffer)
            with torch.device("cpu"):
                metadata = runner.builder.build(0, step)
            return layer.impl.forward_mqa(q, cache, metadata, layer)

        outs, lses = (torch.stack(part).double() for part in zip(*ranks.run(attend), strict=True))
    merged = (lses.softmax(0)[..., None] * outs).sum(0).to(q.dtype)

    def reference(_, query, keys):
        bias = torch.where(seen[0, :6, :6], 0, -torch.inf)
        return plain(3**0.5 * query, keys, keys[..., :512], bias=bias)[0]  # The scale is for 192.

    assert_attention([merged], (q[None], latents[None]), reference)
