"""Gradients, against torch in fp64."""

from functools import partial
from itertools import pairwise

import pytest
from device import DEVICE
from reference import assert_accurate, assert_matches, integers, plain, qkv, random, with_gradients

import attnjit

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("gpu")

causal_attention = partial(attnjit.flash_attn_func, causal=True)
causal_plain = partial(plain, causal=True)
capped_attention = partial(
    causal_attention,
    softcap=2.0,
    score_mod="return gain * tanhf(score);",
    score_mod_derivative="const float t = tanhf(score); return gain * (1 - t * t);",
)


@pytest.mark.parametrize(
    ("dtype", "dims"), [(torch.bfloat16, (64, 64)), (torch.float16, (192, 128))]
)
@pytest.mark.parametrize("lengths", [(150, 210), (210, 150)], ids=["wide", "rows without keys"])
def test_gradients_of_q_k_and_v(dtype, dims, lengths):
    inputs = qkv(*lengths, dims, dtype)
    assert_matches(causal_attention, causal_plain, inputs, [random(2, lengths[0], 4, dims[1])])


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("bias_shape", [(2, 4, 150, 210), (1, 4, 1, 210)])
def test_gradients_of_bias_and_sinks_and_through_the_lse(bias_shape, deterministic):
    def attend(q, k, v, bias, sinks):
        extras = {"bias": bias, "sinks": sinks, "deterministic": deterministic}
        return causal_attention(q, k, v, return_lse=True, **extras)

    inputs = [*qkv(), random(*bias_shape), random(4, dtype=torch.float32) + 3]
    assert_matches(attend, causal_plain, inputs, [random(2, 150, 4, 64), random(2, 4, 150)])


def test_a_loss_may_use_the_lse_alone():
    def attend(function, q, k, **extras):
        return function(q, k, k.detach(), **extras)[1].float()

    ours, theirs = partial(attend, causal_attention, return_lse=True), partial(attend, causal_plain)
    assert_matches(ours, theirs, qkv()[:2], [random(2, 4, 150)])


def test_scores_are_differentiated_through_softcap_alibi_and_a_mod():
    slopes = torch.rand(4, device=DEVICE) / 20
    attend = partial(
        capped_attention, window_size=(70, 0), alibi_slopes=slopes, mod_inputs={"gain": 3.0}
    )

    def mod(scores, distance):
        return 3 * torch.tanh(2 * torch.tanh(scores / 2) - slopes[:, None, None] * distance.abs())

    assert_matches(attend, partial(causal_plain, left=70, mod=mod), qkv(), [random(2, 150, 4, 64)])


def test_a_ragged_packed_batch_gets_one_gradient_with_zero_padding():
    starts = [0, 130, 131, 300]

    def apart(packed):
        outs = [causal_plain(*packed[None, a:b].unbind(2))[0][0] for a, b in pairwise(starts)]
        return torch.cat([*outs, packed.new_zeros(20, 4, 64)])

    def attend(packed):
        return attnjit.flash_attn_varlen_qkvpacked_func(packed, integers(*starts), 169, causal=True)

    inputs, upstream = [random(320, 3, 4, 64)], [random(320, 4, 64)]
    found = with_gradients(attend, inputs, upstream)
    assert_accurate(found, apart, inputs, upstream)
    assert not found[1][300:].any()


@pytest.mark.parametrize(
    "awkward",
    [
        lambda: random(1).expand(2, 150, 4, 64),
        lambda: random(2, 64, 4, 150).transpose(1, 3),
        lambda: random(2, 150, 4, 65)[..., 1:],
    ],
)
def test_any_layout_of_the_upstream_gradient_gives_the_same_bits(awkward):
    inputs, d_out = qkv(), awkward()
    attend = partial(causal_attention, deterministic=True)
    found, wanted = (with_gradients(attend, inputs, [d]) for d in (d_out, d_out.contiguous()))
    assert all(map(torch.equal, found, wanted))


def test_backward_takes_the_result_of_attention_over_more_keys():
    inputs, d_out = qkv(), random(2, 150, 4, 64)
    q, k, v = inputs
    out, lse = causal_attention(q, k, v, return_lse=True)
    shards = [
        attnjit.backward(d_out, q, k[:, a:b], v[:, a:b], out, lse, causal=True, offset=60 - a)
        for a, b in pairwise([0, 128, 210])
    ]
    d_q, d_k, d_v = zip(*((shard.q, shard.k, shard.v) for shard in shards), strict=True)
    found = [out, sum(d_q), torch.cat(d_k, 1), torch.cat(d_v, 1)]
    assert_accurate(found, causal_plain, inputs, [d_out])


def test_backward_gives_further_gradients_by_name_and_only_on_request():
    q, k, v = qkv()
    bias, sinks = random(2, 4, 150, 210), random(4, dtype=torch.float32) + 3
    options = {"causal": True, "bias": bias, "sinks": sinks}
    out, lse = attnjit.flash_attn_func(q, k, v, return_lse=True, **options)
    d_out = torch.randn_like(out)
    backward = partial(attnjit.backward, d_out, q, k, v, out, lse, **options)
    d = backward(bias_gradient=True, sinks_gradient=True)
    found = [out, d.q, d.k, d.v, d.bias, d.sinks]
    assert_accurate(found, causal_plain, [q, k, v, bias, sinks], [d_out])
    assert backward(bias_gradient=True).sinks is None
    with pytest.raises(TypeError):
        iter(d)
    with pytest.raises(attnjit.Error, match="sinks is missing"):
        backward(sinks=None, sinks_gradient=True)
    with pytest.raises(attnjit.Error, match="pass it as max_seqlen_k"):
        backward(max_k=210)


def test_backward_sees_a_dict_and_a_list_as_they_were_at_the_forward_call():
    slopes = torch.zeros(4, device=DEVICE)

    def attend(q, k, v):
        mod_inputs, window = {"gain": 3.0}, [70, 0]
        out = capped_attention(
            q, k, v, window_size=window, alibi_slopes=slopes, mod_inputs=mod_inputs
        )
        mod_inputs["gain"], window[0] = 0.5, 5
        return out

    wanted = partial(causal_plain, left=70, mod=lambda s, _: 3 * torch.tanh(2 * torch.tanh(s / 2)))
    assert_matches(attend, wanted, qkv(), [random(2, 150, 4, 64)])


@pytest.mark.parametrize("by_torch", [False, True])
@pytest.mark.usefixtures("hardware")
def test_deterministic_gradients_are_the_same_100_times(by_torch):
    leaves = [tensor.requires_grad_() for tensor in qkv(2048, 2048)]
    out = causal_attention(*leaves, deterministic=not by_torch)
    d_out = torch.randn_like(out)
    torch.use_deterministic_algorithms(by_torch)
    try:
        first, *rest = (
            torch.autograd.grad(out, leaves, d_out, retain_graph=True) for _ in range(100)
        )
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(all(map(torch.equal, first, later)) for later in rest)


@pytest.mark.usefixtures("hardware")
def test_gradients_of_tensors_past_two_to_the_31_elements():
    if torch.cuda.mem_get_info()[0] < 50 << 30:
        pytest.skip("it needs 50 GiB of GPU memory")
    shape = (2**15 + 2, 256, 4, 64)
    inputs, d_out = [random(*shape) for _ in range(3)], random(*shape)
    found = with_gradients(causal_attention, inputs, [d_out])
    ends = [0, 2**14, 2**15 - 1, 2**15, -1]
    found, inputs, upstream = ([t[ends] for t in group] for group in (found, inputs, [d_out]))
    del d_out
    torch.cuda.empty_cache()
    assert_accurate(found, causal_plain, inputs, upstream)


def test_autocast_lowers_the_inputs_and_keeps_their_gradients_wide():
    inputs, upstream = qkv(dtype=torch.float32), [random(2, 150, 4, 64)]
    attend = partial(causal_attention, deterministic=True)
    found = with_gradients(torch.autocast(DEVICE, torch.bfloat16)(attend), inputs, upstream)
    wanted = with_gradients(attend, [tensor.bfloat16() for tensor in inputs], upstream)
    assert [tensor.dtype for tensor in found] == [torch.bfloat16] + [torch.float32] * 3
    assert all(torch.equal(a.bfloat16(), b) for a, b in zip(found, wanted, strict=True))


def test_what_has_no_gradient_raises_at_the_forward_call():
    q, k, v = qkv()
    learnt = torch.ones(4, device=DEVICE, requires_grad=True)
    for field, change in {
        "score_mod_derivative": {"score_mod": "return score;"},
        "alibi_slopes.requires_grad": {"alibi_slopes": learnt},
        "mod_inputs['table'].requires_grad": {"mod_inputs": {"table": learnt}},
        "q_rope": {"q": q[..., :32].detach().requires_grad_(), "q_rope": q[..., 32:].detach()},
        "cache_batch_idx": {"cache_batch_idx": integers(1, 0)},
        "k_new": {"k_new": k[:, :1], "v_new": v[:, :1]},
        "k.dtype": {"k": k.to(torch.int8)},
        "out": {"out": torch.empty_like(q)},
        "out_dtype": {"out_dtype": torch.int8},
        "probabilities": {"probabilities": torch.empty(2, 4, 150, 210, device=DEVICE)},
    }.items():
        with pytest.raises(attnjit.Error) as caught:
            attnjit.flash_attn_func(**{"q": q.requires_grad_(), "k": k, "v": v} | change)
        assert caught.value.field == field
    with pytest.raises(attnjit.Error, match="block_table is given"):
        attnjit.flash_attn_with_kvcache(q, k, v, block_table=integers(1, 0)[:, None])


def test_a_second_derivative_and_a_changed_input_raise():
    q, k, v = qkv()
    out = causal_attention(q.requires_grad_(), k, v)
    (d_q,) = torch.autograd.grad(out.sum(), q, create_graph=True)
    assert torch.equal(d_q, torch.autograd.grad(out.sum(), q, retain_graph=True)[0])
    with pytest.raises(attnjit.Error, match="no second derivative"):
        d_q.sum().backward()
    k.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()
