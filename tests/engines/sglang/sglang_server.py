"""Plays SGLang's scheduler and model runner, around its real pools, layers and batches.

Every output is checked against fp64 attention over the keys that the requests have been given.
"""

import contextlib
import dataclasses
import random
from types import SimpleNamespace

import pytest
import torch
from device import DEVICE
from lossless import lossless
from sglang.srt.layers.attention.attention_registry import ATTENTION_BACKENDS
from sglang.srt.layers.quantization.fp4_kv_cache_quant_method import get_kv_cache_quant_method
from sglang.srt.layers.radix_attention import AttentionType, RadixAttention
from sglang.srt.mem_cache.kv.alloc.runner_ids import RunnerIds
from sglang.srt.mem_cache.memory_pool import MHATokenToKVPool, MLATokenToKVPool, ReqToTokenPool
from sglang.srt.mem_cache.swa_memory_pool import SWAKVPool
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.model_executor.forward_context import ForwardContext, forward_context
from sglang.srt.model_executor.forward_mode import ForwardMode
from sglang.srt.plugins import load_plugins
from sglang.srt.runtime_context import get_context, get_parallel, get_spec
from sglang.srt.speculative.spec_info import SpeculativeAlgorithm

REQUESTS, CONTEXT = 4, 256
SLOTS = REQUESTS * CONTEXT
LATENT, ROTARY = 512, 64


@pytest.fixture(autouse=True)
def settings():
    """Gives SGLang its default arguments, or those of a further call."""
    load_plugins()
    random.seed(0)
    with contextlib.ExitStack() as stack:

        def change(**arguments):
            stack.enter_context(get_context().override_server_args(**arguments))

        change()
        stack.enter_context(get_parallel().override(attn_dcp_rank=0))
        yield change


def layer(index=0, heads=4, **options):
    return RadixAttention(heads, 64, 0.1, 2, index, **options)


def randn(*shape):
    return torch.randn(shape, dtype=torch.bfloat16, device=DEVICE)


def tensor(values, dtype=torch.int64):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def scattered_slots(page):
    """Each slot once, in whole pages. Page 0 takes the writes of padding."""
    pages = tensor(random.sample(range(1, SLOTS // page + 1), SLOTS // page))
    return (pages[:, None] * page + torch.arange(page, device=DEVICE)).flatten()


def new_pool(layers, page, dtype, **options):
    common = {"page_size": page, "dtype": dtype, "device": DEVICE, "enable_memory_saver": False}
    if layers[0].qk_head_dim == LATENT + ROTARY:
        sizes = {"kv_lora_rank": LATENT, "qk_rope_head_dim": ROTARY}
        return MLATokenToKVPool(SLOTS, layer_num=1, **sizes, **common)
    common.update(head_num=layers[0].tp_k_head_num, head_dim=layers[0].head_dim)
    windows = [layer.layer_id for layer in layers if layer.sliding_window_size > 0]
    others = [layer.layer_id for layer in layers if layer.layer_id not in windows]
    if not (windows and others):
        return MHATokenToKVPool(SLOTS, layer_num=len(layers), **common, **options)
    pool = SWAKVPool(
        SLOTS, SLOTS, swa_attention_layer_ids=windows, full_attention_layer_ids=others, **common
    )
    pool.register_mapping(torch.cat([tensor([0] * page), scattered_slots(page), tensor([-1])]))
    return pool


def attention(q, k, v, seen, scale, cap=0, sinks=None):
    """The output and the LSE in fp64, for one sequence."""
    q, k, v = (x.double() for x in (q, k, v))
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = torch.einsum("ihd,jhd->ihj", q, k) * scale
    scores = cap * torch.tanh(scores / cap) if cap else scores
    scores = scores.masked_fill(~seen[:, None], -torch.inf)
    lse = scores.logsumexp(2)
    lse = lse if sinks is None else torch.logaddexp(lse, sinks.double())
    return torch.einsum("ihj,jhd->ihd", (scores - lse[..., None]).exp(), v), lse


def assert_close(found, wanted):
    """Each row's error is that of rounding its weights and its output to bf16."""
    errors = (found.double().view(wanted.shape) - wanted).norm(dim=-1) / wanted.norm(dim=-1)
    assert errors.max() < torch.finfo(torch.bfloat16).eps


def causal(queries, keys):
    return torch.ones(queries, keys, dtype=torch.bool, device=DEVICE).tril(keys - queries)


@dataclasses.dataclass
class Sequence:
    """One of a batch. `keys` are positions in its request's row, with the new ones last."""

    request: int
    keys: list
    new: int
    tree: torch.Tensor = None
    images: tuple = ()


class Server:
    def __init__(
        self,
        *layers,
        page=1,
        dtype=torch.bfloat16,
        chunk=None,
        is_draft=False,
        model=None,
        pool=None,
    ):
        self.layers, self.chunk = layers, chunk
        self.pool = new_pool(layers, page, dtype) if pool is None else pool
        self.requests = ReqToTokenPool(REQUESTS, CONTEXT, DEVICE, enable_memory_saver=False)
        self.requests.req_to_token[1:] = scattered_slots(page).view(REQUESTS, CONTEXT)
        self.lengths = dict.fromkeys(range(1, REQUESTS + 1), 0)
        self.cached = {}  # By layer, request and position: K and V, as the cache rounds them.
        self.sinks = None
        model = torch.nn.Module() if model is None else model
        model.layers = torch.nn.ModuleList(layers)
        self.runner = SimpleNamespace(
            model=model,
            model_config=SimpleNamespace(
                attention_chunk_size=chunk,
                is_encoder_decoder=False,
                hf_config=None,
                hf_text_config=None,
            ),
            dtype=torch.bfloat16,
            kv_cache_dtype=dtype,
            page_size=page,
            use_mla_backend=isinstance(self.pool, MLATokenToKVPool),
            req_to_token_pool=self.requests,
            token_to_kv_pool=self.pool,
            runner_ids=RunnerIds(
                req_to_token=self.requests.req_to_token,
                token_to_kv_pool_allocator=None,
                token_to_kv_pool=self.pool,
                page_size=page,
                device=DEVICE,
            ),
            spec_algorithm=SpeculativeAlgorithm.from_string(get_spec().speculative_algorithm),
            is_draft_worker=is_draft,
            draft_attention_backend="attnjit" if is_draft else None,
            decode_num_tokens_per_req=lambda: get_spec().speculative_num_draft_tokens,
        )

    def start(self):
        self.backend = ATTENTION_BACKENDS["attnjit"](self.runner)
        return self

    def grow(self, counts):
        """The sequences of requests that gain so many tokens."""
        for request, count in counts.items():
            self.lengths[request] += count
        return [Sequence(r, list(range(self.lengths[r])), count) for r, count in counts.items()]

    def slots(self, sequences):
        rows = self.requests.req_to_token
        return torch.cat([rows[s.request, s.keys[-s.new :]] for s in sequences]).long()

    def batch(self, mode, sequences, **fields):
        counts = [s.new for s in sequences]
        prefixes = [len(s.keys) - s.new for s in sequences]
        is_verify = mode is ForwardMode.TARGET_VERIFY
        lengths = prefixes if is_verify else [len(s.keys) for s in sequences]
        if not (is_verify or mode.is_decode()):
            fields.update(
                extend_seq_lens=tensor(counts, torch.int32),
                extend_seq_lens_cpu=counts,
                extend_prefix_lens=tensor(prefixes, torch.int32),
                extend_prefix_lens_cpu=prefixes,
            )
        if "out_cache_loc" not in fields:
            fields["out_cache_loc"] = self.slots(sequences)
        batch = ForwardBatch(
            forward_mode=mode,
            batch_size=len(sequences),
            input_ids=tensor([0] * sum(counts)),
            req_pool_indices=tensor([s.request for s in sequences]),
            seq_lens=tensor(lengths),
            seq_lens_cpu=torch.tensor(lengths),
            seq_lens_sum=sum(lengths),
            **fields,
        )
        self.runner.runner_ids.bind_own_plan(batch)
        return batch

    def run(self, mode, counts, **keywords):
        sequences = self.grow(counts)
        batch = self.batch(mode, sequences)
        self.backend.init_forward_metadata(batch)
        self.check(batch, sequences, **keywords)

    def padded(self, batch, size):
        """The batch as a graph's buffers hold it."""
        extra = size - batch.batch_size
        pad = torch.nn.functional.pad
        width = len(batch.out_cache_loc) // batch.batch_size
        return dataclasses.replace(
            batch,
            batch_size=size,
            req_pool_indices=pad(batch.req_pool_indices, (0, extra)),
            seq_lens=pad(batch.seq_lens, (0, extra), value=1),
            seq_lens_cpu=None,
            out_cache_loc=pad(batch.out_cache_loc, (0, extra * width)),
        )

    def replay(self, batch, sequences, size=REQUESTS):
        """Runs as a graph would: on the tensors of the capture, which a replay can only refill."""
        static = self.padded(batch, size)
        blank = dataclasses.replace(
            static,
            req_pool_indices=torch.zeros_like(static.req_pool_indices),
            seq_lens=torch.ones_like(static.seq_lens),
        )
        self.backend.init_cuda_graph_state(size + 1, 2 * len(static.out_cache_loc))
        self.backend.init_forward_metadata_out_graph(blank, in_capture=True)
        captured = self.backend.forward_metadata
        self.backend.init_forward_metadata_out_graph(
            dataclasses.replace(static, out_cache_loc=batch.out_cache_loc)
        )
        self.backend.forward_metadata = captured
        self.check(static, sequences)

    def check(self, batch, sequences, backend=None, **keywords):
        with forward_context(ForwardContext(attn_backend=backend or self.backend)):
            for layer in self.layers:
                self.check_layer(layer, batch, sequences, **keywords)

    def check_layer(self, layer, batch, sequences, **keywords):
        rows = len(batch.out_cache_loc)
        q = 2 * randn(rows, layer.tp_q_head_num, layer.qk_head_dim)
        k = self.new_keys(rows, layer.tp_k_head_num, layer.qk_head_dim)
        if self.runner.use_mla_backend:
            v = k[..., :LATENT]
            keywords.update(q_rope=q[..., LATENT:], k_rope=k[..., LATENT:])
            found = layer(q[..., :LATENT], v, v, batch, **keywords)
        else:
            v = self.new_keys(*k.shape)
            flat = (x.flatten(1).clone() for x in (q, k, v))
            found = layer(*flat, batch, sinks=self.sinks, **keywords)
        out, lse = found if keywords.get("return_lse") else (found, None)

        is_first_chunk = all(len(s.keys) == s.new and not s.images for s in sequences)
        rounded = self.rounded(k, layer.k_scale), self.rounded(v, layer.v_scale)
        first = 0
        for sequence in sequences:
            own = slice(first, first + sequence.new)
            first = own.stop
            names = [(layer.layer_id, sequence.request, key) for key in sequence.keys]
            new = zip(rounded[0][own], rounded[1][own], strict=True)
            self.cached.update(zip(names[-sequence.new :], new, strict=True))
            keys, values = (torch.stack([self.cached[name][i] for name in names]) for i in (0, 1))
            if is_first_chunk and not self.runner.use_mla_backend:
                keys, values = k[own], v[own]
            seen = self.seen(layer, sequence)
            wanted = attention(
                q[own], keys, values, seen, layer.scaling, layer.logit_cap, self.sinks
            )
            assert_close(out[own], wanted[0])
            if lse is not None:
                torch.testing.assert_close(lse[own].double(), wanted[1], rtol=0, atol=1e-3)

    def new_keys(self, *shape):
        return randn(*shape)

    def rounded(self, x, scale):
        scale = 1.0 if scale is None else float(scale)
        return (x / scale).to(self.pool.dtype).double() * scale

    def seen(self, layer, sequence):
        queries, keys = sequence.new, len(sequence.keys)
        at = torch.arange(keys, device=DEVICE)
        is_causal = layer.attn_type is AttentionType.DECODER
        seen = causal(queries, keys) | (not is_causal)
        if sequence.tree is not None:
            seen[:, -queries:] = sequence.tree
            at[-queries:] = keys - queries + sequence.tree.sum(1) - 1
        query_at = at[-queries:, None]
        if layer.sliding_window_size > 0:  # Gemma 4 has images in no other layer.
            for first, last in sequence.images:
                seen |= (first <= query_at) & (query_at <= last) & (first <= at) & (at <= last)
            distance = query_at - at if is_causal else (query_at - at).abs()
            seen &= distance <= layer.sliding_window_size
        if layer.use_irope:
            seen &= query_at // self.chunk == at // self.chunk
        return seen


class FP4Server(Server):
    def __init__(self, layer, recipe="nvfp4", page=16):
        method = get_kv_cache_quant_method(recipe, num_layers=1, device=DEVICE, page_size=page)
        method.configure_attention_backends("attnjit", "attnjit")
        options = {"dtype": torch.float4_e2m1fn_x2, "page": page}
        super().__init__(layer, pool=new_pool([layer], quant_method=method, **options), **options)

    def new_keys(self, *shape):
        return lossless(randn(*shape), "e2m1", 16)

    def rounded(self, x, _scale):
        return x
