"""How SGLang finds the backend, and what that declines before a model is loaded."""

import contextlib
import json
import subprocess
import sys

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
from sglang.srt.arg_groups import choices
from sglang.srt.arg_groups.model_hook import handle_model_specific_adjustments
from sglang.srt.arg_groups.model_override_base import attention_backends_of, resolved_view
from sglang.srt.arg_groups.resolution_hooks import run_hook
from sglang.srt.layers.attention.attention_registry import ATTENTION_BACKENDS
from sglang_server import FP4Server, Server, layer, settings  # noqa: F401

pytestmark = pytest.mark.usefixtures("gpu")

BUILT_IN = dict(ATTENTION_BACKENDS)
DEEPSEEK_V4 = {
    "head_dim": 512,
    "compress_ratios": [4],
    "index_head_dim": 128,
    "sliding_window": 128,
}


def test_the_plugin_adds_one_name():
    assert ATTENTION_BACKENDS.keys() - BUILT_IN.keys() == {"attnjit"}
    assert BUILT_IN.items() <= ATTENTION_BACKENDS.items()
    assert "attnjit" in choices.ATTENTION_BACKEND_CHOICES
    assert "attnjit" in choices.DETERMINISTIC_ATTENTION_BACKEND_CHOICES


def test_the_entry_point_imports_no_engine():
    script = "import sys, attnjit.integrations.sglang; print({'sglang', 'torch'} & {*sys.modules})"
    found = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert found.stdout == "set()\n"


def test_an_unknown_version_is_refused_only_once_the_backend_is_chosen(monkeypatch):
    from attnjit.integrations import sglang as plugin

    monkeypatch.setattr(plugin, "VERSIONS", ("0.1",))
    plugin.register()
    with pytest.raises(Exception, match=r"1\.0\.1.*0\.1"):
        Server(layer()).start()


@pytest.mark.parametrize(
    ("arguments", "pool", "changes", "reason"),
    [
        ({"speculative_algorithm": "DFLASH"}, {}, {}, "--speculative-algorithm DFLASH"),
        ({"speculative_draft_window_size": 64}, {}, {}, "--speculative-draft-window-size"),
        ({"speculative_eagle_topk": 2}, {"page": 4}, {}, "draft trees with --page-size above 1"),
        ({"tp_size": 2, "dcp_size": 2}, {}, {}, "--dcp-size"),
        ({"speculative_eagle_topk": 2, "enable_two_batch_overlap": True}, {}, {}, "two-batch"),
        ({}, {"dtype": torch.float32}, {}, "a KV cache of torch.float32"),
        ({}, {"dtype": torch.float16}, {}, "this model's attention .*dtype"),
        ({}, {}, {"xai_temperature_len": 1024}, "xai_temperature_len is 1024"),
        ({}, {}, {"tp_q_head_num": 3}, "this model's attention .*heads"),
    ],
)
def test_what_is_not_served_is_declined_at_start_up(settings, arguments, pool, changes, reason):
    settings(**arguments)
    server = Server(layer(), **pool)
    vars(server.layers[0]).update(changes)
    with pytest.raises(ValueError, match=f"attnjit does not serve .*{reason}"):
        server.start()


def test_another_fp4_cache_is_declined():
    with pytest.raises(ValueError, match="does not serve a KV cache of fp4_mx_block16"):
        FP4Server(layer(), "fp4_mx_block16").start()


def server_arguments(folder, model_type, name, backend="attnjit", config=(), **flags):
    import transformers
    from sglang.srt.server_args import ServerArgs

    config = transformers.AutoConfig.for_model(model_type).to_dict() | dict(config)
    config["architectures"] = [f"{name}ForCausalLM"]
    (folder / "config.json").write_text(json.dumps(config))
    return ServerArgs(model_path=str(folder), attention_backend=backend, device=DEVICE, **flags)


def test_deepseek_v4_is_declined_since_sglang_would_put_its_own_backend_in(tmp_path):
    arguments = server_arguments(tmp_path, "deepseek_v3", "DeepseekV4", config=DEEPSEEK_V4)
    with pytest.raises(ValueError, match="attnjit does not serve DeepseekV4ForCausalLM"):
        run_hook(handle_model_specific_adjustments, arguments)


@pytest.mark.parametrize("backend", ["attnjit", "torch_native"])
def test_a_model_with_a_list_of_backends_takes_this_one_and_still_no_other(tmp_path, backend):
    arguments = server_arguments(tmp_path, "gpt_oss", "GptOss", backend)
    refusal = pytest.raises(AssertionError, match="GptOssForCausalLM requires one of")
    with contextlib.nullcontext() if backend == "attnjit" else refusal:
        run_hook(handle_model_specific_adjustments, arguments)
    assert resolved_view(arguments).attention_backend == backend


@pytest.mark.parametrize("backend", ["attnjit", "triton"])
def test_start_up_lets_this_backend_have_nvfp4_and_still_no_other(tmp_path, backend):
    from sglang.srt.arg_groups import kv_cache_hook

    arguments = server_arguments(tmp_path, "llama", "Llama", backend, kv_cache_dtype="nvfp4")
    refusal = pytest.raises(ValueError, match="'triton' provides neither")
    with contextlib.nullcontext() if backend == "attnjit" else refusal:
        run_hook(kv_cache_hook.handle_nvfp4_prefill_kv_dequant_dtype, arguments)
        run_hook(kv_cache_hook.handle_kv4_compatibility, arguments)
    assert attention_backends_of(resolved_view(arguments)) == (backend, backend)
