"""Every argument of every function, given wrongly, is refused under the name that it was given."""

import inspect
import re
from functools import partial

import pytest
from device import DEVICE
from reference import integers, qkv, random

import attnjit
from attnjit._fields import CommonExtras, Extras, SparseExtras

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("gpu")


def valid_calls():
    """By function: arguments that it accepts, and the keywords that its signature does not show."""
    q, k, v = qkv(8, 8)
    dense, kv, whole = {"q": q, "k": k, "v": v}, torch.stack([k, v], 2), random(2, 8, 3, 2, 64)
    flat = {name: tensor.flatten(0, 1) for name, tensor in dense.items()}
    starts, lse = integers(0, 8, 16), random(2, 4, 8, dtype=torch.float32)
    ragged = {"cu_seqlens_q": starts, "cu_seqlens_k": starts, "max_seqlen_q": 8, "max_seqlen_k": 8}
    caches = {name: random(2, 32, 2, 64) for name in ("k_cache", "v_cache")}
    extras, options = list(Extras.__annotations__), ["dropout_p", "causal", "window_size"]
    return {
        "flash_attn_func": (dense, extras),
        "flash_attn_kvpacked_func": ({"q": q, "kv": kv}, options),
        "flash_attn_qkvpacked_func": ({"qkv": whole}, options),
        "flash_attn_varlen_func": (flat | ragged, extras),
        "flash_attn_varlen_kvpacked_func": (
            {"q": flat["q"], "kv": kv.flatten(0, 1), **ragged},
            [*options, *ragged],
        ),
        "flash_attn_varlen_qkvpacked_func": (
            {"qkv": whole.flatten(0, 1), "cu_seqlens": starts, "max_seqlen": 8},
            options,
        ),
        "flash_attn_with_kvcache": (
            {**dense, **caches, "cache_seqlens": 3},
            list(CommonExtras.__annotations__),
        ),
        "sparse_attention": (
            {**flat, "key_indices": integers(*range(16)).view(16, 1, 1)},
            list(SparseExtras.__annotations__),
        ),
        "scaled_dot_product_attention": ({"query": k, "key": k, "value": v}, []),
        "flex_attention": ({"query": k, "key": k, "value": v}, []),
        "backward": ({"d_out": q, **dense, "out": q, "lse": lse}, extras),
        "append_kv": ({"k": k, "v": v, **caches, "slots": integers(*range(16)).view(2, 8)}, []),
        "merge_states": ({"outs": [q, q], "lses": [lse, lse]}, []),
        "derive_block_mask": ({"q": q, "k": k}, extras),
        "convert": ({"input": q, "dtype": torch.float16}, []),
        "quantize": ({"input": q, "dtype": torch.int8}, []),
        "query": (dense, [*extras, *options]),
        "amax": ({"input": q}, []),
    }


FUNCTIONS = [
    name
    for name in attnjit.__all__
    if inspect.isfunction(getattr(attnjit, name))
    and name not in ("configure", "prepare", "stats", "register_transformers")
    and name not in ("activate", "deactivate", "context_parallel_attention")
]


def call(name, arguments):
    function, keywords = getattr(attnjit, name), dict(arguments)
    parameters = inspect.signature(function).parameters.values()
    leading = [keywords.pop(p.name) for p in parameters if p.kind == p.POSITIONAL_ONLY]
    return function(*leading, **keywords)


def blamed(name, arguments):
    try:
        result = call(name, arguments)
        if isinstance(result, attnjit.Support) and not result:
            raise result.refusal
    except attnjit.Error as error:
        return re.match(r"\w+", error.field)[0]
    except Exception as error:
        return repr(error)
    return "nothing"


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(
    "wrong",
    [
        lambda: "0\0",
        object,
        lambda: [0.5],
        lambda: {1: 2},
        lambda: 1j,
        lambda: torch.zeros(2, 3, dtype=torch.float64, device=DEVICE),
    ],
    ids=["text", "object", "list", "dict", "complex", "fp64 tensor"],
)
def test_a_value_of_the_wrong_type_is_refused_by_its_name(name, wrong):
    valid, hidden = valid_calls()[name]
    parameters = inspect.signature(getattr(attnjit, name)).parameters.values()
    names = [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    found = {each: blamed(name, valid | {each: wrong()}) for each in (*names, *hidden)}
    assert blamed(name, valid) == "nothing"
    assert {each: field for each, field in found.items() if field != each} == {}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_missing_argument_is_refused_by_its_name(name):
    valid = valid_calls()[name][0]
    may_be_none = ("dtype", "cu_seqlens_k")
    found = {each: blamed(name, valid | {each: None}) for each in valid if each not in may_be_none}
    assert {each: field for each, field in found.items() if field != each} == {}


@pytest.mark.parametrize(
    ("name", "argument", "wrong"),
    [
        ("flash_attn_func", "causal", lambda: "false"),
        ("flash_attn_func", "dropout_p", lambda: "0.1"),
        ("flash_attn_func", "softmax_scale", lambda: float("inf")),
        ("flash_attn_func", "attention_chunk", lambda: -1),
        ("flash_attn_func", "offset", lambda: integers(1, 2, 3)),
        ("flash_attn_func", "prefix", lambda: random(2)),
        ("flash_attn_varlen_func", "max_seqlen_k", lambda: -1),
        ("flash_attn_varlen_qkvpacked_func", "max_seqlen", lambda: -1),
        ("flash_attn_varlen_qkvpacked_func", "cu_seqlens", lambda: random(3)),
        ("flash_attn_kvpacked_func", "kv", lambda: random(2, 8, 2, 2, 32)),
        ("flash_attn_with_kvcache", "cache_seqlens", lambda: -1),
        ("flash_attn_with_kvcache", "cache_seqlens", lambda: integers(1, 2, 3)),
        ("flash_attn_with_kvcache", "block_table", lambda: integers(0, 1).long()[:, None]),
        ("scaled_dot_product_attention", "key", lambda: random(2, 8, 2, 32)),
        ("scaled_dot_product_attention", "attn_mask", lambda: random(5, 5)),
        ("scaled_dot_product_attention", "scale", lambda: float("nan")),
        ("merge_states", "lses", lambda: [random(2, 4, 8)] * 2),
        ("merge_states", "out", lambda: random(2, 8, 4, 64).int()),
        ("quantize", "dtype", lambda: torch.float16),
        ("convert", "out", lambda: random(3, dtype=torch.float16)),
    ],
)
def test_what_the_library_refuses_goes_by_the_callers_name(name, argument, wrong):
    assert blamed(name, valid_calls()[name][0] | {argument: wrong()}) == argument


def test_a_cache_goes_by_its_name_with_no_new_keys_too():
    q, k, v = qkv(1, 8)
    given = {"q": q, "k_cache": k, "v_cache": v}
    refuse = partial(blamed, "flash_attn_with_kvcache")
    assert refuse(given | {"cache_seqlens": -1}) == "cache_seqlens"
    assert refuse(given | {"k_cache": k[..., :32]}) == "k_cache"


@pytest.mark.parametrize("name", [n for n in FUNCTIONS if n not in ("derive_block_mask", "query")])
@pytest.mark.parametrize("grad_mode", [False, True])
def test_a_tangent_is_refused_and_never_dropped(name, grad_mode):
    from torch.autograd import forward_ad

    def dual(value):
        if isinstance(value, list):
            return [dual(item) for item in value]
        return forward_ad.make_dual(value.clone(), torch.ones_like(value))

    valid = valid_calls()[name][0]
    floats = [
        each
        for each, value in valid.items()
        if isinstance(value, list) or (torch.is_tensor(value) and value.is_floating_point())
    ]
    with torch.set_grad_enabled(grad_mode), forward_ad.dual_level():
        assert blamed(name, valid) == "nothing"
        assert [blamed(name, valid | {each: dual(valid[each])}) for each in floats] == floats


def test_a_tangent_is_refused_in_options_transforms_graphs_and_the_backward_pass():
    from torch.autograd import forward_ad

    q, k, v = qkv(8, 8)
    refused = partial(pytest.raises, attnjit.Error, match="forward-mode")
    attend = partial(attnjit.flash_attn_func, k=k, v=v)
    with refused():
        torch.func.jvp(attend, (q,), (q,))
    with forward_ad.dual_level():
        table = forward_ad.make_dual(*torch.ones(2, 4, device=DEVICE))
        for options in ({"sinks": table}, {"softcap": table[0]}, {"mod_inputs": {"table": table}}):
            with refused():
                attend(q, **options)
        with refused():
            torch.compile(attend, backend="eager")(forward_ad.make_dual(q, q))
        out = attend(q.clone().requires_grad_())
        with refused():
            out.backward(forward_ad.make_dual(q, q))


@pytest.mark.parametrize("name", ["group", "causal", "window_size", "softcap", "return_lse"])
def test_context_parallel_attention_refuses_by_name_too(name):
    inputs = dict(zip("qkv", qkv(8, 8), strict=True))
    assert blamed("context_parallel_attention", inputs | {name: "false"}) == name
