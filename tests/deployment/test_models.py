"""What `warm --model` derives. transformers' config classes write the files, and are the oracle."""

import itertools
import json
import re

import pytest

ALL_LAYOUTS = {"dense", "ragged", "paged"}

# What each family's modelling code does, beyond the attributes of its config.
ENCODERS = {"bert", "modernbert", "roberta", "vit", "xlm-roberta"}
FAMILIES = [
    *sorted(ENCODERS),
    *(
        "bloom",
        "deepseek_v2",
        "deepseek_v3",
        "falcon",
        "gemma",
        "gemma2",
        "gemma3_text",
        "gpt2",
        "gpt_oss",
        "llama",
    ),
    *(
        "llama4_text",
        "ministral",
        "ministral3",
        "mistral",
        "mixtral",
        "mpt",
        "phi",
        "phi3",
        "phimoe",
        "qwen2",
    ),
    *("qwen2_5_vl_text", "qwen2_moe", "qwen2_vl_text", "qwen3", "qwen3_moe", "qwen3_vl_text"),
]
WRAPPERS = ["gemma3", "llama4", "llava", "mistral3", "qwen2_5_vl", "qwen3_vl"]
CHANGES = [
    ("llama", {"hidden_size": 2048, "num_attention_heads": 32, "num_key_value_heads": 8}),
    ("llama", {"hidden_size": 3072, "num_attention_heads": 32, "head_dim": 128}),
    ("mistral", {"sliding_window": None, "hidden_size": 5120, "head_dim": 128}),
    ("phi", {"hidden_size": 2560}),
    ("phi3", {"sliding_window": 2047}),
    ("gpt2", {"n_embd": 1600, "n_head": 20}),
    (
        "qwen2",
        {
            "sliding_window": 4096,
            "hidden_size": 896,
            "num_attention_heads": 14,
            "num_key_value_heads": 2,
        },
    ),
    ("qwen2", {"use_sliding_window": True, "max_window_layers": 2}),
    ("qwen3", {"use_sliding_window": True, "max_window_layers": 99, "hidden_size": 1024}),
    ("qwen3_moe", {"use_sliding_window": True, "head_dim": 128}),
    ("gemma2", {"attn_logit_softcapping": None, "head_dim": 128}),
    ("gemma2", {"num_hidden_layers": 2, "layer_types": ["full_attention"] * 2}),
    ("gemma3_text", {"final_logit_softcapping": 30.0}),
    ("gemma3_text", {"use_bidirectional_attention": True}),
    ("deepseek_v3", {"kv_lora_rank": 256, "qk_rope_head_dim": 32, "v_head_dim": 64}),
    ("llama4_text", {"attention_chunk_size": None}),
    ("bloom", {"hidden_size": 14336, "n_head": 112}),
    ("mpt", {"d_model": 7168, "n_heads": 64}),
    (
        "falcon",
        {"alibi": True, "multi_query": False, "hidden_size": 2048, "num_attention_heads": 32},
    ),
    (
        "falcon",
        {
            "new_decoder_architecture": True,
            "hidden_size": 8192,
            "num_attention_heads": 128,
            "num_kv_heads": 8,
        },
    ),
    ("bert", {"is_decoder": True}),
    ("vit", {"hidden_size": 1280, "num_attention_heads": 16}),
]


@pytest.fixture
def derive(cli, tmp_path):
    """Returns the entries for the config.json in tmp_path, and the note on its model."""

    def run(*flags, config=None, code=1, target="sm_80"):
        if config is not None:
            (tmp_path / "config.json").write_text(json.dumps(config))
        report = cli("check", "--model", tmp_path, "--target", target, *flags, "--json", code=code)
        return (
            report.json["error"]
            if code == 2
            else (report.json["attention"], *report.json["models"])
        )

    return run


@pytest.fixture
def classes():
    return pytest.importorskip("transformers").CONFIG_MAPPING


def expected_entries(config):
    family = config.model_type
    causal = getattr(config, "is_decoder", False) if family in ENCODERS else True
    causal = causal and not getattr(config, "use_bidirectional_attention", False)
    if layers := getattr(config, "layer_types", None):
        local = set(layers) != {"full_attention"}
    else:
        local = bool(getattr(config, "sliding_window", None))
    if family.startswith("deepseek"):
        rank = config.kv_lora_rank
        dims = [(config.qk_head_dim, config.v_head_dim), (rank + config.qk_rope_head_dim, rank)]
    else:
        dim = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        dims = [(dim, dim)]
    features = {
        "softcap": bool(getattr(config, "attn_logit_softcapping", None)),
        "alibi": family in ("bloom", "mpt") or getattr(config, "alibi", False),
        "sinks": family == "gpt_oss",
    }
    masks = ["none", *["causal"] * causal, *["window"] * local]
    layouts = ALL_LAYOUTS if causal else ALL_LAYOUTS - {"paged"}
    return {
        (*dim, mask, layout, *features.values())
        for dim, mask, layout in itertools.product(dims, masks, layouts)
    }


def assert_derived(derive, config):
    entries, note = derive("--dtype", "bf16")
    assert {
        (
            entry["head_dim"],
            entry.get("v_head_dim", entry["head_dim"]),
            entry["mask"],
            entry.get("layout", "dense"),
            *(entry.get(name, False) for name in ("softcap", "alibi", "sinks")),
        )
        for entry in entries
    } == expected_entries(config)
    heads = config.num_attention_heads
    kv_heads = getattr(config, "num_key_value_heads", heads)
    if config.model_type == "falcon":
        kv_heads = (
            config.num_kv_heads if config.new_decoder_architecture or not config.multi_query else 1
        )
    assert re.search(rf"{config.model_type}, {heads} heads on {kv_heads}\b", note)


@pytest.mark.parametrize("family", FAMILIES + WRAPPERS)
def test_a_class_and_a_file_that_omits_its_defaults(derive, classes, tmp_path, family):
    config = classes[family]()
    config.save_pretrained(tmp_path)
    assert_derived(derive, config.get_text_config())
    if family in FAMILIES:
        (tmp_path / "config.json").write_text(json.dumps({"model_type": family}))
        assert_derived(derive, config)


@pytest.mark.parametrize(("family", "changes"), CHANGES)
def test_a_changed_class(derive, classes, tmp_path, family, changes):
    config = classes[family](**changes)
    config.save_pretrained(tmp_path)
    assert_derived(derive, config)


def values(entries, key, default=None):
    return {entry.get(key, default) for entry in entries}


def test_files_of_older_releases(derive):
    qwen = {"model_type": "qwen2", "sliding_window": 32768, "use_sliding_window": False}
    assert values(derive(config=qwen)[0], "mask") == {"none", "causal"}

    text = {"hidden_size": 2560, "sliding_window": 1024}
    entries, note = derive(
        config={"model_type": "gemma3", "torch_dtype": "bfloat16", "text_config": text}
    )
    assert values(entries, "head_dim") == {256}
    assert values(entries, "dtype") == {"bf16"}
    assert "Only its text model" in note

    bloom = {"model_type": "bloom", "n_embed": 1536, "num_attention_heads": 16}
    assert values(derive(config=bloom)[0], "head_dim") == {96}

    attention = {"prefix_lm": True, "alibi": False, "attn_type": "multiquery_attention"}
    entries, note = derive(config={"model_type": "mpt", "attn_config": attention})
    assert ("prefix" in values(entries, "mask"), values(entries, "alibi")) == (True, {None})
    assert "16 heads on 1" in note

    bert = {"model_type": "bert", "position_embedding_type": "relative_key", "dtype": "float16"}
    assert values(derive(config=bert)[0], "bias") == {"fp16"}


NEW_MODEL = {"model_type": "new", "dtype": "bfloat16", "num_attention_heads": 8, "hidden_size": 768}


def head_dims(entries):
    return {(each["head_dim"], each.get("v_head_dim", each["head_dim"])) for each in entries}


@pytest.mark.parametrize(
    ("changes", "dims", "masks"),
    [
        ({}, {(96, 96)}, set()),
        ({"head_dim": 192, "v_head_dim": 128, "sliding_window": 9}, {(192, 128)}, {"window"}),
        ({"per_layer_config": {"05": {"head_dim": 512}}}, {(96, 96), (512, 512)}, set()),
        (
            {"sliding_window": 9, "layer_types": ["linear_attention", "full_attention"]},
            {(96, 96)},
            set(),
        ),
        ({"use_bidirectional_attention": "vision"}, {(96, 96)}, set()),
        (
            {
                "head_dim": 64,
                "kv_lora_rank": 256,
                "qk_nope_head_dim": 64,
                "qk_rope_head_dim": 32,
                "v_head_dim": 80,
            },
            {(96, 80), (288, 256)},
            set(),
        ),
    ],
)
def test_any_type_is_read_by_the_shared_keys(derive, changes, dims, masks):
    entries, note = derive(config=NEW_MODEL | changes)
    assert (head_dims(entries), values(entries, "mask")) == (dims, {"none", "causal"} | masks)
    assert "new, 8 heads on 8. Its type is read by the keys that models share" in note


def test_a_default_that_stands_in_is_named(derive):
    note = derive(config={"model_type": "gemma", "num_attention_heads": 8})[1]
    assert "It omits head_dim, which is taken to be 256" in note
    assert "omits num_attention_heads" not in note


def test_an_entry_settles_what_the_file_leaves_open(derive):
    config = {"model_type": "new", "dtype": "bfloat16", "layer_types": ["new_attention"]}
    assert '"heads"' in derive(config=config, code=2)["remedy"]
    assert '"head_dim"' in derive("--heads", 8, code=2)["remedy"]
    flags = "--heads 8 --kv-heads 2 --head-dim 64 --head-dim 96 --v-head-dim 32"
    assert '"mask"' in derive(*flags.split(), code=2)["remedy"]
    flags += " --mask prefix --sinks true --sinks false --alibi true"
    entries, note = derive(*flags.split())
    assert (head_dims(entries), values(entries, "mask")) == ({(64, 32), (96, 32)}, {"prefix"})
    assert (values(entries, "sinks", False), values(entries, "alibi")) == ({False, True}, {True})
    assert "8 heads on 2" in note


def test_training_covers_the_gradients_of_unpaged_calls_that_expand_the_latent(derive):
    config = {"model_type": "deepseek_v3", "dtype": "bfloat16", "attention_dropout": 0.1}
    trained = [each for each in derive("--training", config=config)[0] if each.get("backward")]
    assert head_dims(trained) == {(192, 128)}
    assert values(trained, "layout", "dense") == {"dense", "ragged"}
    assert values(trained, "dropout", False) == {False, True}


def test_vllm_pages_the_latent_and_not_what_it_expands_from_it(derive):
    config = {"model_type": "deepseek_v3", "dtype": "bfloat16"}
    entries, _ = derive("--caller", "vllm", "--kv-dtype", "fp8", config=config, target="sm_89")
    calls = {(entry["layout"], entry["head_dim"], entry.get("kv_dtype")) for entry in entries}
    assert {("paged", 576, "fp8_e4m3"), ("ragged", 192, None)} <= calls
    assert {call[:2] for call in calls} == {("paged", 576), ("ragged", 192)}


def test_a_latent_may_have_the_dims_of_the_expanded_heads(derive):
    config = {"model_type": "deepseek_v3", "dtype": "bfloat16", "kv_lora_rank": 128}
    entries, _ = derive("--caller", "vllm", config=config)
    assert head_dims(entries) == {(192, 128)}
    assert values(entries, "layout", "dense") == {"paged", "ragged"}


@pytest.mark.parametrize(
    ("wrapper", "text", "masks"),
    [
        ({"model_type": "gemma3"}, {}, {"causal", "window"}),
        ({"model_type": "gemma4"}, {"use_bidirectional_attention": "vision"}, {"causal", "window"}),
        ({"model_type": "gemma3", "is_mm_prefix_lm": False}, {}, set()),
        ({"model_type": "llava"}, {}, set()),
    ],
)
def test_vllm_passes_the_ranges_of_bidirectional_images(derive, wrapper, text, masks):
    config = wrapper | {"dtype": "bfloat16", "text_config": {"model_type": "gemma3_text"} | text}
    entries, _ = derive("--caller", "vllm", config=config)
    assert {entry["mask"] for entry in entries if entry.get("bidirectional_ranges")} == masks


def test_paligemma_generates_though_its_text_model_is_marked_bidirectional(derive):
    text = {"model_type": "gemma", "use_bidirectional_attention": True}
    entries, note = derive(config={"model_type": "paligemma", "text_config": text})
    assert values(entries, "mask") == {"none", "causal", "prefix"}
    assert values(entries, "layout", "dense") == ALL_LAYOUTS
    assert "encoder" not in note
    assert "It is an encoder" in derive(config=text)[1]


def test_what_attention_does_not_use_is_not_judged(derive):
    labels = {"crane": 1, "Crane": 2} | {f"label {index}": index for index in range(80_000)}
    config = {"model_type": "vit", "label2id": labels, "limit": [0, float("inf")]}
    assert values(derive(config=config)[0], "head_dim") == {64}


def test_a_model_with_no_dtype_is_covered_in_all(derive):
    entries, note = derive(config={"model_type": "gpt2"})
    assert values(entries, "dtype") == {"fp16", "bf16", "fp32"}
    assert "names no dtype" in note


def test_flags_and_an_entry_say_what_the_file_does_not(derive, cli, tmp_path):
    flags = "--dtype half --kv-dtype fp16 --layout paged --page-size 16 --tensor-parallel 16"
    config = {"model_type": "gpt_oss", "dtype": "bfloat16"}
    entries, note = derive(*flags.split(), "--tree-mask", "--lse", config=config)
    assert (values(entries, "dtype"), values(entries, "layout")) == ({"fp16"}, {"paged"})
    assert values(entries, "tree_mask", False) == values(entries, "sinks", False) == {True, False}
    assert len(entries) == 3 * 2 * 2
    assert "4 on 1 in each of 16 ranks" in note
    assert "ragged, and are not covered" in note

    entry = {"config": "config.json", "dtype": "fp16", "kv_dtype": "auto", "layout": "paged"}
    entry |= {"page_size": 16, "tensor_parallel": 16, "tree_mask": True, "lse": True}
    deployment = tmp_path / "deploy.json"
    deployment.write_text(json.dumps({"version": 1, "targets": "sm_80", "models": [entry]}))
    assert cli("check", deployment, "--json", code=1).json["attention"] == entries


def test_an_8_bit_cache_is_covered_beside_unpaged_calls_without_it(derive):
    entries, _ = derive("--kv-dtype", "int8", config={"model_type": "llama", "dtype": "bfloat16"})
    covered = {(entry.get("layout", "dense"), entry.get("kv_dtype")) for entry in entries}
    quantised = {(layout, "int8") for layout in ("dense", "ragged", "paged")}
    assert covered == quantised | {("dense", None), ("ragged", None)}


def test_a_format_applies_to_what_a_model_caches(derive):
    config = {"model_type": "deepseek_v3", "dtype": "bfloat16"}
    entries, _ = derive("--caller", "vllm", "--kv-format", "mla_656", config=config)
    calls = {(entry["layout"], entry["head_dim"], entry.get("kv_format")) for entry in entries}
    assert calls == {("paged", 576, "mla_656"), ("ragged", 192, None)}


@pytest.mark.parametrize(
    ("flags", "config", "field"),
    [
        ("--tensor-parallel 2", {"model_type": "falcon"}, "--tensor-parallel"),
        (
            "--tensor-parallel 4",
            {"num_attention_heads": 12, "num_key_value_heads": 6, "head_dim": 64},
            "--tensor-parallel",
        ),
        ("--kv-dtype fp4", {}, "--kv-dtype"),
        ("--kv-format fp4", {}, "--kv-format"),
        ("--dtype int8 --kv-dtype fp8", {}, "--kv-dtype"),
        ("--kv-dtype fp16", {"dtype": "bfloat16"}, "--kv-dtype"),
        ("--layout dense --page-size 16", {}, "--page-size"),
        ("--layout flat", {}, "--layout"),
        ("", {"head_dim": 0}, "config.json, line 1: /head_dim"),
        ("", {"num_attention_heads": 0}, "/num_attention_heads"),
        ("", {"hidden_size": 4097}, "the top level"),
        ("", {"num_key_value_heads": 5}, "the top level"),
        ("", {"model_type": None}, "/model_type"),
        ("", {"model_type": "gemma2", "layer_types": ["new_attention"]}, "/layer_types/0"),
        ("", {"model_type": "mamba", "hidden_size": 768}, "the top level"),
        ("", {"kv_lora_rank": 512}, "the top level"),
        ("--heads 8 --heads 16", {}, "--heads"),
        ("--caller torch", {}, "--caller"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(derive, flags, config, field):
    error = derive(*flags.split(), config={"model_type": "llama"} | config, code=2)
    assert error["field"].endswith(field)


@pytest.mark.parametrize(
    ("family", "caller", "wanted"),
    [
        ("deepseek_v32", "vllm", [(576, ())]),
        ("deepseek_v32", "transformers", [(192, ())]),
        ("deepseek_v4", "sglang", [(512, ("sinks",)), (512, ("sinks", "extra_key_indices"))]),
        ("hy_v4", "vllm", [(576, ("sinks",))]),
        ("minimax_m3_vl_text", "vllm", [(128, ("key_blocks",))]),
    ],
)
def test_a_model_with_an_indexer_covers_sparse_attention(
    derive, classes, tmp_path, family, caller, wanted
):
    classes[family]().save_pretrained(tmp_path)
    entries, _ = derive("--dtype", "bf16", "--caller", caller)
    flags = ("sinks", "key_blocks", "extra_key_indices")
    found = [
        (entry["head_dim"], tuple(flag for flag in flags if flag in entry))
        for entry in entries
        if "key_indices" in entry
    ]
    assert sorted(found) == wanted


def test_the_older_name_of_a_sparse_layer_is_known(derive):
    config = {"model_type": "llama", "index_topk": 64, "layer_types": ["deepseek_sparse_attention"]}
    assert any("key_indices" in entry for entry in derive("--dtype", "bf16", config=config)[0])


def test_a_host_that_only_serves_needs_no_model_file(cli, start, cache, tmp_path):
    deployment = tmp_path / "deploy.json"
    deployment.write_text('{"version": 1, "targets": "sm_80", "models": {"config": "absent"}}')
    assert start({"ATTNJIT_CONFIG": deployment}).finish()["compiles"] == 1
    assert (
        "absent is not on this machine"
        in cli("warm", deployment, "--cache-dir", cache, code=2).stderr
    )


def test_no_text_but_a_mod_reaches_the_source(cli, build, cache, tmp_path):
    """The stand-in compiler's binary is its source."""
    (tmp_path / "MARK").mkdir()
    config = {
        "model_type": "Llama",
        "_name_or_path": "MARK",
        "architectures": ["MARK"],
        "dtype": "MARK",
    }
    (tmp_path / "MARK/config.json").write_text(json.dumps(config))
    entry = {"dtype": "BFloat16", "head_dim": "8", "score_mod": "return score; // FROM_THE_MOD"}
    document = {"$schema": "MARK", "version": 1, "targets": "SM80", "cache": {"read_only": "MARK"}}
    deployment = tmp_path / "MARK.json"
    deployment.write_text(json.dumps(document | {"attention": entry, "models": {"config": "MARK"}}))
    cli("warm", deployment, ATTNJIT_NVRTC=str(build / "tests/stand_ins/libstand_in_nvrtc.so"))
    sources = b"".join(path.read_bytes() for path in cache.glob("*/*.kernel"))
    assert b"FROM_THE_MOD" in sources
    assert not re.search(b"MARK|Llama|BFloat16|SM80", sources)
