"""The SGLang backend, found by SGLang's own plugin loader and driven through its real classes."""

import dataclasses
import random
from types import SimpleNamespace

import pytest
from device import DEVICE, EMULATED
from installed import require_engine

torch = pytest.importorskip("torch")
if not EMULATED and not torch.cuda.is_available():
    pytest.skip("no GPU", allow_module_level=True)
require_engine("sglang")
pytest.register_assert_rewrite("sglang_server")

import sglang_stand_ins  # noqa: F401

# isort: split
from sglang.srt.layers.radix_attention import AttentionType, RadixAttention
from sglang.srt.model_executor.forward_context import ForwardContext, forward_context
from sglang.srt.model_executor.forward_mode import ForwardMode
from sglang.srt.speculative.draft_utils import DraftBackendFactory
from sglang.srt.speculative.eagle_utils import per_step_draft_out_cache_loc
from sglang.srt.speculative.ngram_info import NgramVerifyInput
from sglang_server import (
    LATENT,
    ROTARY,
    FP4Server,
    Sequence,
    Server,
    assert_close,
    attention,
    causal,
    layer,
    randn,
    settings,  # noqa: F401
    tensor,
)
from sglang_sparse import SparseServer, sparse_stand_ins

import attnjit

pytestmark = pytest.mark.usefixtures("gpu")

EXTEND, MIXED, DECODE = ForwardMode.EXTEND, ForwardMode.MIXED, ForwardMode.DECODE

LLAMA = {"model_type": "llama", "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64}
GEMMA_4 = LLAMA | {"model_type": "gemma4_text", "global_head_dim": 64, "sliding_window": 20}
GEMMA_4 |= {"use_bidirectional_attention": "vision"}
MLA = LLAMA | {"model_type": "deepseek_v3", "kv_lora_rank": LATENT, "qk_rope_head_dim": ROTARY}
MLA |= {"qk_nope_head_dim": 128, "v_head_dim": 128}


def window_layers():
    return layer(0, sliding_window_size=19), layer(1)


def latent_layer():
    return RadixAttention(4, LATENT + ROTARY, 0.04, 1, 0, v_head_dim=LATENT)


def serve_some_steps(server):
    server.run(EXTEND, {3: 70, 1: 5})
    server.run(MIXED, {2: 9, 3: 33, 1: 1})
    server.run(DECODE, {1: 1, 2: 1, 3: 1})
    sequences = server.grow({3: 1, 2: 1})
    server.replay(server.batch(DECODE, sequences), sequences)


@pytest.mark.parametrize("page", [1, pytest.param(16, marks=pytest.mark.full)])
def test_windows_in_a_pool_of_their_own(page):
    serve_some_steps(Server(*window_layers(), page=page).start())


def test_an_fp8_cache_with_scales_and_sinks_and_a_softcap_in_larger_pages():
    scaled = layer(logit_cap=3.0)
    scaled.k_scale, scaled.v_scale = tensor(0.25, torch.float32), tensor(2.0, torch.float32)
    server = Server(scaled, page=16, dtype=torch.float8_e4m3fn).start()
    server.sinks = 3 + randn(4)
    server.run(EXTEND, {3: 20, 1: 5})
    server.run(MIXED, {3: 3, 1: 1})


@pytest.mark.full
@pytest.mark.parametrize(
    ("options", "pool"),
    [
        ({"heads": 2}, {}),
        ({"use_irope": True}, {"chunk": 24}),
        ({"sliding_window_size": 19}, {"dtype": torch.float8_e5m2}),
        ({"attn_type": AttentionType.ENCODER_ONLY}, {}),
        ({"attn_type": AttentionType.DECODER_BIDIRECTIONAL, "sliding_window_size": 7}, {}),
    ],
    ids=["mha", "chunks", "unscaled fp8", "encoder", "bidirectional window"],
)
def test_other_layers(options, pool):
    serve_some_steps(Server(layer(**options), **pool).start())


def test_the_lse_and_a_layer_that_reads_the_cache_of_another():
    server = Server(layer()).start()
    sequences = server.grow({2: 40, 1: 3})
    batch = server.batch(EXTEND, sequences)
    server.backend.init_forward_metadata(batch)
    server.check(batch, sequences, return_lse=True)

    q, k, v = randn(43, 4, 64), randn(43, 2, 64), randn(43, 2, 64)
    with forward_context(ForwardContext(attn_backend=server.backend)):
        server.layers[0](q, k, v, batch)
        found = layer()(q, None, None, batch, save_kv_cache=False)
    assert_close(found[:40], attention(q[:40], k[:40], v[:40], causal(40, 40), 0.1)[0])


def test_inside_the_backend_of_a_hybrid_model():
    from sglang.srt.layers.attention.base_attn_backend import AttentionBackend
    from sglang.srt.layers.attention.hybrid_linear_attn_backend import HybridLinearAttnBackend

    server = Server(layer()).start()
    server.backend = HybridLinearAttnBackend(server.backend, AttentionBackend(), [0])
    server.run(EXTEND, {1: 70})
    server.run(DECODE, {1: 1})


@pytest.mark.full
def test_deterministic_inference_gives_a_token_the_same_bits_in_any_batch(settings):
    settings(enable_deterministic_inference=True)
    q, k, v = randn(90, 4, 64), randn(90, 2, 64), randn(90, 2, 64)

    def outputs(*chunks):
        server, found = Server(layer(), dtype=torch.float8_e4m3fn).start(), []
        for rows in torch.arange(90).split(chunks):
            batch = server.batch(EXTEND if len(rows) > 1 else DECODE, server.grow({1: len(rows)}))
            server.backend.init_forward_metadata(batch)
            with forward_context(ForwardContext(attn_backend=server.backend)):
                found.append(server.layers[0](q[rows], k[rows], v[rows], batch))
        return torch.cat(found)

    assert torch.equal(outputs(90), outputs(50, 39, 1))


@pytest.mark.parametrize(
    "pool", [{}, pytest.param({"page": 64, "dtype": torch.float8_e4m3fn}, marks=pytest.mark.full)]
)
def test_absorbed_mla(pool):
    server = Server(latent_layer(), **pool).start()
    server.run(EXTEND, {2: 3, 1: 2})
    sequences = server.grow({1: 1, 2: 1})
    server.replay(server.batch(DECODE, sequences), sequences)


def test_expanded_mla_over_whole_sequences_and_over_chunks_of_their_prefixes(monkeypatch):
    server = Server(latent_layer()).start()
    expanded = RadixAttention(2, 192, 0.07, 2, 0, v_head_dim=128)
    server.grow({1: 50})
    batch = server.batch(EXTEND, server.grow({1: 20, 2: 10}))
    server.backend.init_forward_metadata(batch)
    q, k, v = 2 * randn(30, 2, 192), randn(80, 2, 192), randn(80, 2, 128)
    first = attention(q[:20], k[:70], v[:70], causal(20, 70), 0.07)
    second = attention(q[20:], k[70:], v[70:], causal(10, 10), 0.07)
    wanted = torch.cat([first[0], second[0]])

    def attend(rows, **fields):
        vars(batch).update(fields)
        return expanded(q, k[rows], v[rows], batch, save_kv_cache=False)

    monkeypatch.setattr(batch, "get_max_chunk_capacity", lambda: 64)
    with forward_context(ForwardContext(attn_backend=server.backend)):
        assert_close(attend(slice(80), mha_one_shot=True), wanted)
        batch.prepare_chunked_prefix_cache_info(DEVICE)
        parts = [
            attend(slice(50, 80), mha_one_shot=False, mha_return_lse=True),
            attend(slice(32), attn_attend_prefix_cache=True, prefix_chunk_idx=0),
            attend(slice(32, 50), prefix_chunk_idx=1),
        ]
    outs, lses = (torch.stack(part).double() for part in zip(*parts, strict=True))
    assert_close((lses.softmax(0)[..., None] * outs).sum(0), wanted)


def test_mla_models_are_told_to_expand_prompts_and_to_pass_q_in_two_parts():
    from sglang.srt.models.deepseek_common import attention_backend_handler as handlers
    from sglang.srt.models.deepseek_common.utils import FORWARD_ABSORB_CORE_ATTENTION_BACKENDS

    server = Server(latent_layer()).start()
    form_of = handlers.AttentionBackendRegistry.get_handler("attnjit")
    model = SimpleNamespace(
        chunked_prefix_cache_threshold=8, disable_chunked_prefix_cache=False, use_dsa=False
    )
    server.grow({1: 50})
    assert form_of(model, server.batch(EXTEND, server.grow({1: 9}))).name == "MHA_ONE_SHOT"
    assert form_of(model, server.batch(DECODE, server.grow({1: 1}))).name == "MLA"
    assert "attnjit" in FORWARD_ABSORB_CORE_ATTENTION_BACKENDS


def test_the_tokens_of_an_image_see_each_other():
    from sglang.srt.managers.req_types import MultimodalDataItem, MultimodalInputs
    from sglang.srt.multimodal.modality import Modality

    gemma = torch.nn.Module()
    text = SimpleNamespace(model_type="gemma4_text", use_bidirectional_attention="vision")
    gemma.config, gemma.prepare_attn_masks = SimpleNamespace(text_config=text), None
    server = Server(*window_layers(), model=gemma).start()
    server.run(EXTEND, {1: 10})
    sequences = server.grow({1: 60, 2: 30, 3: 12})
    sequences[0].images, sequences[2].images = [(6, 14), (30, 60)], [(2, 9)]
    inputs = [
        MultimodalInputs([MultimodalDataItem(modality=Modality.IMAGE, offsets=s.images)])
        if s.images
        else None
        for s in sequences
    ]
    batch = server.batch(EXTEND, sequences, mm_inputs=inputs)
    server.backend.init_forward_metadata(batch)
    with forward_context(ForwardContext(attn_backend=server.backend)):
        gemma.prepare_attn_masks(batch, batch.input_ids, mask_dtype=torch.bool)
    server.check(batch, sequences)


def random_tree(nodes):
    seen = torch.eye(nodes, dtype=torch.bool, device=DEVICE)
    for node in range(1, nodes):
        seen[node] |= seen[random.randrange(node)]
    return seen


@pytest.mark.parametrize(
    ("algorithm", "branches", "nodes"),
    [
        ("EAGLE", 1, 4),
        ("EAGLE", 2, 6),
        ("NGRAM", None, 7),
        pytest.param("NGRAM", None, 40, marks=pytest.mark.full),
    ],
)
def test_verifying_draft_tokens(settings, algorithm, branches, nodes):
    settings(
        speculative_algorithm=algorithm,
        speculative_eagle_topk=branches,
        speculative_num_draft_tokens=nodes,
    )
    server = Server(*window_layers()).start()
    server.run(EXTEND, {3: 70, 1: 5})
    sequences, rows = server.grow({1: nodes, 3: nodes}), []
    for sequence in sequences:
        sequence.tree = causal(nodes, nodes) if branches == 1 else random_tree(nodes)
        prefix = 0 if server.backend.verify_mask else len(sequence.keys) - nodes
        rows.append(torch.nn.functional.pad(sequence.tree, (prefix, 0), value=True).flatten())
    drafts = NgramVerifyInput(custom_mask=torch.cat(rows), draft_token_num=nodes)
    batch = server.batch(ForwardMode.TARGET_VERIFY, sequences, spec_info=drafts)
    server.backend.init_forward_metadata(batch)
    server.check(batch, sequences)
    server.replay(batch, sequences)


@pytest.mark.parametrize("is_captured", [False, True])
@pytest.mark.parametrize("branches", [1, 2])
def test_the_steps_of_a_draft_model(settings, branches, is_captured):
    steps, lengths = 3, {3: 70, 1: 5}
    settings(speculative_algorithm="EAGLE", speculative_eagle_topk=branches)
    server = Server(*window_layers(), is_draft=True).start()
    server.runner.model_config.hf_config = None
    factory = DraftBackendFactory(server.runner, branches, steps)
    server.backend = factory.create_draft_extend_backend()
    server.run(EXTEND, {request: length - 4 for request, length in lengths.items()})
    server.run(ForwardMode.DRAFT_EXTEND_V2, dict.fromkeys(lengths, 4))

    def sequences_at(step):
        return [
            Sequence(request, [*range(length), *range(first, first + step + 1)], 1)
            for request, length in lengths.items()
            for first in range(length, length + branches * steps, steps)
        ]

    slots = torch.stack([server.slots(sequences_at(step)) for step in range(steps)], 1).flatten()
    requests = server.grow(dict.fromkeys(lengths, 0))
    batch = server.batch(DECODE, requests, out_cache_loc=slots)
    drafter = factory.create_decode_backend()
    if is_captured:
        batch = server.padded(batch, 3)
        drafter.init_cuda_graph_state(4, 4 * branches)
        blank = dataclasses.replace(batch, seq_lens=torch.ones_like(batch.seq_lens))
        drafter.init_forward_metadata_out_graph(blank, in_capture=True)
        captured = [backend.forward_metadata for backend in drafter.attn_backends]
        drafter.init_forward_metadata_out_graph(batch)
        for backend, step in zip(drafter.attn_backends, captured, strict=True):
            backend.forward_metadata = step
    else:
        drafter.init_forward_metadata(batch)

    slots = per_step_draft_out_cache_loc(batch.out_cache_loc, batch.batch_size, branches, steps)
    assert len(drafter.attn_backends) == steps - 1
    for step, backend in enumerate(drafter.attn_backends):
        batch.out_cache_loc = slots[step]
        server.check(batch, sequences_at(step), backend)


def test_an_unknown_argument_of_a_layer_is_refused():
    with pytest.raises(attnjit.Error, match="rel_bias"):
        Server(layer()).start().run(EXTEND, {1: 2}, rel_bias=randn(2, 4, 8))


@pytest.mark.parametrize("config", [GEMMA_4, MLA], ids=["Gemma 4", "MLA"])
def test_a_model_entry_covers_the_calls(entry_covers, monkeypatch, config):
    with entry_covers("sglang", config):
        if config is MLA:
            test_absorbed_mla({})
            test_expanded_mla_over_whole_sequences_and_over_chunks_of_their_prefixes(monkeypatch)
        else:
            test_windows_in_a_pool_of_their_own(1)
            test_the_tokens_of_an_image_see_each_other()


def test_an_nvfp4_cache(entry_covers):
    scaled = layer()
    scaled.k_scale, scaled.v_scale = tensor(0.25, torch.float32), tensor(2.0, torch.float32)
    with entry_covers("sglang", LLAMA, kv_format="nvfp4"):
        server = FP4Server(scaled).start()
        server.run(EXTEND, {3: 20, 1: 5})
        server.run(MIXED, {3: 3, 1: 1})


@pytest.fixture
def sparse():
    with sparse_stand_ins():
        yield


@pytest.mark.usefixtures("sparse")
@pytest.mark.parametrize(
    ("dtype", "keys"),
    [
        (torch.float8_e4m3fn, {"kv_format": "mla_656"}),
        pytest.param(torch.bfloat16, {}, marks=pytest.mark.full),
    ],
)
def test_sparse_mla_attends_to_the_chosen_keys(entry_covers, dtype, keys):
    with entry_covers("sglang", MLA | {"index_topk": 32}, **keys):
        server = SparseServer(latent_layer(), dtype).start()
        server.run(EXTEND, {2: 36, 1: 2})
        sequences = server.grow({1: 1, 2: 1})
        server.replay(server.batch(DECODE, sequences), sequences)


@pytest.mark.full
@pytest.mark.usefixtures("sparse")
def test_sparse_mla_with_sinks_and_with_slots_that_sglang_looks_up(monkeypatch):
    monkeypatch.setenv("SGLANG_DSA_FUSE_TOPK", "0")
    server = SparseServer(latent_layer()).start()
    server.sinks = 3 + randn(4).float()
    server.run(EXTEND, {2: 36, 1: 2})
    server.run(DECODE, {2: 1, 1: 1})


@pytest.mark.usefixtures("sparse")
@pytest.mark.parametrize("is_deterministic", [False, True])
def test_sparse_mla_expands_prompts_whose_keys_would_all_be_chosen(settings, is_deterministic):
    from sglang.srt.models.deepseek_common.attention_backend_handler import AttentionBackendRegistry

    settings(enable_deterministic_inference=is_deterministic)
    server = SparseServer(latent_layer()).start()
    server.grow({1: 10})
    batch = server.batch(EXTEND, server.grow({1: 20}))
    server.backend.init_forward_metadata(batch)
    q, k, v = 2 * randn(20, 2, 192), randn(30, 2, 192), randn(30, 2, 128)
    with forward_context(ForwardContext(attn_backend=server.backend)):
        form = AttentionBackendRegistry.get_handler("attnjit")(SimpleNamespace(use_dsa=True), batch)
        assert form.name == ("MLA" if is_deterministic else "MHA_ONE_SHOT")
        if not is_deterministic:
            expanded = RadixAttention(2, 192, 0.07, 2, 0, v_head_dim=128)
            found = expanded(q, k, v, batch, save_kv_cache=False)
            assert_close(found, attention(q, k, v, causal(20, 30), 0.07)[0])


@pytest.mark.usefixtures("sparse")
def test_a_sparse_draft_model_runs_on_this_backend(settings):
    settings(speculative_algorithm="EAGLE", speculative_eagle_topk=1, speculative_num_steps=3)
    server = SparseServer(latent_layer(), is_draft=True).start()
    factory = DraftBackendFactory(server.runner, 1, 3)
    backends = factory.create_draft_extend_backend(), *factory.create_decode_backend().attn_backends
    assert [type(backend) for backend in backends] == 3 * [type(server.backend)]
    assert [backend.speculative_step_id for backend in backends] == [0, 0, 1]
