"""Drives one of vLLM's real attention layers through the steps of a batch, as its runner does."""

import contextlib
import itertools
import json
import tempfile
from pathlib import Path

import torch
from device import DEVICE
from reference import integers
from vllm.config import set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.attention import Attention, MLAAttention
from vllm.model_executor.models import ModelRegistry
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.attention.backend import CommonAttentionMetadata

NAME = "model.layers.0.attn"
PAGE, PAGES_EACH, REQUESTS = 16, 32, 4
HEADS, KV_HEADS, DIM = 4, 2, 64
SCALE = DIM**-0.5
_SMALL = {"num_attention_heads": 4, "hidden_size": 256, "max_position_embeddings": 512}
LLAMA = {"architectures": ["LayersForCausalLM"], "model_type": "llama", **_SMALL}
DEEPSEEK = LLAMA | {"model_type": "deepseek_v3", "num_key_value_heads": 4}


class LayersForCausalLM(torch.nn.Module):
    """Enough of a model for a config. vLLM's own would import its whole web server."""

    def __init__(self, vllm_config, prefix=""): ...
    def embed_input_ids(self, input_ids): ...
    def forward(self, input_ids, positions): ...
    def compute_logits(self, hidden_states): ...


ModelRegistry.register_model("LayersForCausalLM", LayersForCausalLM)


@contextlib.contextmanager
def engine(backend="ATTNJIT", model=LLAMA, **flags):
    """The config that these flags make, and the state in which vLLM builds a model."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(model))
        usual = {"dtype": "bfloat16", "max_num_seqs": REQUESTS, "max_num_batched_tokens": 512}
        usual |= {"skip_tokenizer_init": True, "enforce_eager": True, "block_size": PAGE}
        flags = usual | flags
        config = EngineArgs(folder, attention_backend=backend, **flags).create_engine_config()
    dtype = config.model_config.dtype
    with set_current_vllm_config(config), set_default_torch_dtype(dtype), torch.device(DEVICE):
        yield config


class Runner:
    """Keeps a layer's cache, whose pages are shuffled and start as NaN."""

    def __init__(self, config, layer, spec=None, is_token_major=False):
        self.config, self.layer = config, layer
        backend = layer.get_attn_backend()
        spec = backend.customize_spec(spec or layer.get_kv_cache_config(config).spec)
        builder = backend.get_builder_cls()
        self.builder = builder(spec, [layer.layer_name], config, torch.device(DEVICE))
        self.table = torch.randperm(REQUESTS * PAGES_EACH).int().view(REQUESTS, -1)
        # Another layer's pages lie between this one's.
        shape = self.table.numel(), 2, spec.num_kv_heads, PAGE, spec.state_content_size_bytes
        pages = torch.full(shape, 255, dtype=torch.uint8).view(spec.dtype)[:, 1]
        if is_token_major:
            pages = pages.view(-1, PAGE, spec.num_kv_heads, pages.shape[-1]).transpose(1, 2)
        layer.bind_kv_cache(pages)

    def slots(self, request, keys):
        return self.table[request, keys // PAGE].long() * PAGE + keys % PAGE

    def describe(self, spans, padding=0, **changes):
        """Request i gets the tokens of spans[i], a range."""
        starts = integers(0, *itertools.accumulate(map(len, spans)))
        lengths = integers(*(span.stop for span in spans))
        slots = [self.slots(i, torch.arange(s.start, s.stop)) for i, s in enumerate(spans)]
        step = CommonAttentionMetadata(
            query_start_loc=starts,
            query_start_loc_cpu=starts.cpu(),
            seq_lens=lengths,
            seq_lens_cpu_upper_bound=lengths.cpu(),
            num_reqs=len(spans),
            num_actual_tokens=sum(map(len, spans)),
            max_query_len=max(map(len, spans)),
            max_seq_len=max(span.stop for span in spans),
            block_table_tensor=self.table[: len(spans)],
            slot_mapping=torch.cat([*slots, torch.full((padding,), -1)]),
        )
        return step.replace(**changes)

    def run(self, step, *tensors, **keywords):
        with torch.device("cpu"):  # Builders make pinned tensors.
            metadata = self.builder.build(0, step)
        name = self.layer.layer_name
        slots = {name: step.slot_mapping}
        with set_forward_context({name: metadata}, self.config, slot_mapping=slots):
            return self.layer(*tensors, **keywords)

    def serve(self, tensors, steps, call=None, **changes):
        """The outputs of whole sequences, from steps that each take a span of each of them.

        Each of `tensors` is [request, token, ...]. Three rows of padding follow a step's tokens.
        """
        outs = [[] for _ in steps[0]]
        for spans in steps:
            step = self.describe(spans, **changes)
            out = (call or self.run)(step, *(packed(tensor, spans) for tensor in tensors))
            for own, part in zip(outs, out.split([*map(len, spans), 3]), strict=False):
                own.append(part)
        return [torch.cat(own) for own in outs]


def packed(tensor, spans):
    rows = [tensor[request, span.start : span.stop] for request, span in enumerate(spans)]
    return torch.cat([*rows, torch.full_like(tensor[0, :3], torch.nan)])


def steps_of(*lengths):
    """Each argument lists the tokens that one request gets in each step."""
    ends = [(0, *itertools.accumulate(own)) for own in lengths]
    spans = [[range(*pair) for pair in itertools.pairwise(own)] for own in ends]
    return list(zip(*spans, strict=True))


def decoder(config, kv_heads=KV_HEADS, scale=SCALE, is_token_major=False, **options):
    layer = Attention(
        HEADS, DIM, scale, kv_heads, cache_config=config.cache_config, prefix=NAME, **options
    )
    return Runner(config, layer, is_token_major=is_token_major)


class Expansion(torch.nn.Linear):
    """MLA's projection from the latent to keys and values, with the interface of vLLM's."""

    quant_method = None

    def forward(self, latents):
        return super().forward(latents), None


def mla_layer(config, **sparse):
    expansion = Expansion(512, HEADS * 256, bias=False).requires_grad_(False)
    dims = {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
    dims |= {"q_lora_rank": None, "kv_lora_rank": 512}
    options = {"kv_b_proj": expansion, "cache_config": config.cache_config, "prefix": NAME}
    return MLAAttention(HEADS, 192**-0.5, **dims, **options, **sparse)


def sparse_model(keys=128):
    return DEEPSEEK | {"index_topk": keys}
