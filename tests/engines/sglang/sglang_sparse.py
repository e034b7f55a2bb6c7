"""A server of DeepSeek's sparse attention, which also plays the indexer."""

import contextlib
import os
from types import SimpleNamespace
from unittest import mock

import torch
from device import DEVICE, EMULATED
from lossless import lossless
from sglang.srt.layers.attention import dsa_backend
from sglang.srt.mem_cache.memory_pool import DSATokenToKVPool
from sglang_server import LATENT, REQUESTS, ROTARY, SLOTS, Server, randn

CHOSEN, PAGE = 32, 64


@contextlib.contextmanager
def sparse_stand_ins():
    """Leaves out the indexer's compiled kernels, and lets any device expand prompts."""
    limit = {"SGLANG_DSA_PREFILL_DENSE_ATTN_KV_LEN_THRESHOLD": str(CHOSEN)}
    own = {"is_cuda": lambda: False, "_supports_dsa_mha_one_shot": lambda _: True}
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, limit, SGLANG_OPT_USE_TOPK_V2="0"))
        stack.enter_context(mock.patch.multiple(dsa_backend, **own))
        stack.enter_context(mock.patch("sglang.srt.utils.get_device_sm", return_value=90))
        if EMULATED:
            stack.enter_context(mock.patch("torch.cuda.get_device_capability", return_value=(9, 0)))
        yield


class SparseServer(Server):
    def __init__(self, layer, dtype=torch.bfloat16, **options):
        sizes = {"kv_lora_rank": LATENT, "qk_rope_head_dim": ROTARY}
        pool = DSATokenToKVPool(
            SLOTS,
            PAGE,
            dtype=dtype,
            layer_num=1,
            device=DEVICE,
            index_head_dim=128,
            enable_memory_saver=False,
            kv_cache_dim=656 if dtype.itemsize == 1 else LATENT + ROTARY,
            **sizes,
        )
        super().__init__(layer, page=PAGE, dtype=dtype, pool=pool, **options)
        config = SimpleNamespace(architectures=["DeepseekV32ForCausalLM"], index_topk=CHOSEN)
        vars(self.runner.model_config).update(
            hf_config=config, num_attention_heads=4, qk_nope_head_dim=128, **sizes
        )
        vars(self.runner).update(
            device=DEVICE, hisparse_coordinator=None, max_running_requests=REQUESTS
        )

    def new_keys(self, *shape):
        keys = randn(*shape)
        keys[..., :LATENT] = lossless(keys[..., :LATENT], "e4m3", 128)
        return keys

    def rounded(self, x, _scale):
        return x

    def check_layer(self, layer, batch, sequences, **keywords):
        """A list has slots, or places in its sequence where SGLang looks those up by itself."""
        lists = torch.full((len(batch.out_cache_loc), CHOSEN), -1, dtype=torch.int32, device=DEVICE)
        self._chosen, row = {}, 0
        for sequence in sequences:
            seen = self._chosen[sequence.request] = super().seen(layer, sequence)
            slots = self.requests.req_to_token[sequence.request]
            for own in seen:
                keys = torch.randperm(int(own.sum()), device=DEVICE)[:CHOSEN]
                own.zero_()[keys] = True
                lists[row, : len(keys)] = slots[keys] if self.backend.use_fused_topk else keys
                row += 1
        if self.sinks is not None:
            keywords["attn_sink"] = self.sinks
        super().check_layer(layer, batch, sequences, topk_indices=lists, **keywords)

    def seen(self, _layer, sequence):
        return self._chosen[sequence.request]
