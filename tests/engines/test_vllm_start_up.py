"""How vLLM finds the backends, and what they decline before a model is loaded."""

import importlib.metadata
import pickle
import subprocess
import sys

import pytest
from installed import require_engine

pytest.importorskip("torch")
require_engine("vllm")

import vllm_stand_ins  # noqa: F401

# isort: split
from vllm.config import SpeculativeConfig
from vllm.model_executor.layers.attention import Attention
from vllm.v1.attention.backends.registry import AttentionBackendEnum
from vllm_layers import DEEPSEEK, HEADS, NAME, decoder, engine, mla_layer, sparse_model
from vllm_ranks import Ranks

import attnjit
from attnjit.integrations import vllm as plugin

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.mark.parametrize(
    ("backend", "cache", "reason"),
    [
        ("ATTNJIT_MLA", "auto", "needs --attention-backend ATTNJIT_MLA_SPARSE"),
        ("ATTNJIT_MLA_SPARSE", "nvfp4_ds_mla", "is nvfp4_ds_mla: use one of .*fp8_ds_mla"),
    ],
)
def test_what_sparse_mla_cannot_serve_is_declined(backend, cache, reason):
    with (
        engine(backend, sparse_model(), kv_cache_dtype=cache) as config,
        pytest.raises(ValueError, match=reason),
    ):
        mla_layer(config, use_sparse=True)


@pytest.mark.parametrize(
    ("backend", "flags", "head_dim", "reason"),
    [
        ("ATTNJIT", {}, 1024, "head"),
        ("ATTNJIT", {"dtype": "float32"}, 64, "dtype not supported"),
        ("ATTNJIT", {"kv_cache_dtype": "int4_per_token_head"}, 64, "is int4_per_token_head: use"),
        ("ATTNJIT", {"kv_cache_dtype": "nvfp4_4over6"}, 64, "is nvfp4_4over6: use"),
        ("ATTNJIT", {"kv_cache_dtype": "nvfp4"}, 72, "multiple of 16"),
        ("ATTNJIT_MLA", {}, 64, "needs --attention-backend ATTNJIT'"),
    ],
)
def test_what_it_cannot_serve_is_declined_at_start_up(backend, flags, head_dim, reason):
    with engine(backend, **flags) as config, pytest.raises(ValueError, match=reason):
        Attention(HEADS, head_dim, 1.0, cache_config=config.cache_config, prefix=NAME)


def test_a_window_cannot_be_sharded():
    with engine() as config, Ranks(config, 2), pytest.raises(attnjit.Error, match="sliding window"):
        decoder(config, per_layer_sliding_window=20)


@pytest.mark.parametrize("feature", ["draft tokens", "VLLM_BATCH_INVARIANT"])
def test_mla_cannot_be_sharded_where_many_queries_attend_to_the_latent(feature, monkeypatch):
    with engine("ATTNJIT_MLA", DEEPSEEK) as config, Ranks(config, 2):
        if feature == "draft tokens":
            config.speculative_config = SpeculativeConfig(method="ngram", num_speculative_tokens=2)
        else:
            monkeypatch.setenv(feature, "1")
        with pytest.raises(attnjit.Error, match=feature):
            mla_layer(config)


def test_an_unknown_version_is_refused_unless_the_user_allows_it(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "0.99.1")
    plugin.register()
    with pytest.raises(attnjit.Error, match=r"vllm's version is 0\.99\.1: .* for vllm 0\.36"):
        AttentionBackendEnum["ATTNJIT"].get_class()
    monkeypatch.setenv("ATTNJIT_ALLOW_UNKNOWN_ENGINE", "1")
    assert AttentionBackendEnum["ATTNJIT"].get_class().get_name() == "ATTNJIT"


def test_it_takes_a_built_in_name_only_when_asked(monkeypatch):
    plugin.register()
    assert not any(backend.is_overridden() for backend in AttentionBackendEnum)
    monkeypatch.setenv("ATTNJIT_VLLM_REPLACES", "flash_attn, FLASHMLA FLASHMLA_SPARSE")
    plugin.register()
    names = {"FLASH_ATTN": "ATTNJIT", "FLASHMLA": "ATTNJIT_MLA"}
    for name, ours in (names | {"FLASHMLA_SPARSE": "ATTNJIT_MLA_SPARSE"}).items():
        assert AttentionBackendEnum[name].get_class().get_name() == ours
        AttentionBackendEnum[name].clear_override()
    monkeypatch.setenv("ATTNJIT_VLLM_REPLACES", "FLASH")
    with pytest.raises(attnjit.Error, match="ATTNJIT_VLLM_REPLACES is FLASH"):
        plugin.register()


@pytest.mark.full
def test_a_spawned_process_can_unpickle_the_name_before_it_loads_plugins(monkeypatch):
    plugin.register()
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    check = "import pickle, sys; assert pickle.load(sys.stdin.buffer).name == 'ATTNJIT'"
    pickled = pickle.dumps(AttentionBackendEnum["ATTNJIT"])
    subprocess.run([sys.executable, "-c", check], input=pickled, check=True)


def test_importing_the_plugin_imports_no_engine():
    check = f"import sys, {plugin.__name__}; assert not {{'vllm', 'torch'}} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
