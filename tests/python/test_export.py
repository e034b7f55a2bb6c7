"""Programs that are exported, saved, and run by another process or a later release."""

import subprocess
import sys
from pathlib import Path

import pytest
from device import DEVICE
from gpu_fixtures import fails_before_torch_2_7
from reference import distance, integers, qkv, random

import attnjit

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("gpu")

CALL = "Tensor[] tensors, SymInt[] integers, float[] numbers, str names, str texts"
QKV = "Tensor q, Tensor k, Tensor v"
IN_PLACE = f"(Tensor(a!)[] written, {CALL}) -> ()"
# Saved programs hold these. Add to them, but never change one.
SCHEMAS = {
    "attention": f"({QKV}, {CALL}) -> Tensor[]",
    "attention_into": IN_PLACE,
    "attention_backward": f"({QKV}, Tensor out, Tensor lse, Tensor d_out, {CALL}) -> Tensor[]",
    "append_kv": IN_PLACE,
    "merge_states": f"({CALL}) -> Tensor[]",
    "merge_states_into": IN_PLACE,
    "convert": f"({CALL}) -> Tensor[]",
    "convert_into": IN_PLACE,
    "derive_block_mask": f"({CALL}) -> Tensor[]",
    "derive_block_mask_into": IN_PLACE,
}
MOD = '// It "floors" the scores.\nreturn fmaxf(gain * score, floor) + table(head);'


def test_the_schemas_are_those_that_saved_programs_hold():
    from attnjit._torch.rules import OPERATORS

    found = {operator.name: str(operator.overload._schema) for operator in OPERATORS}
    assert found == {name: f"attnjit::{name}{schema}" for name, schema in SCHEMAS.items()}


def test_flex_attentions_schemas_are_those_that_cached_graphs_hold():
    for name in ("attention", "attention_backward"):
        schema = getattr(torch.ops.attnjit, f"flex_{name}").default._schema
        assert str(schema) == f"attnjit::flex_{name}{SCHEMAS[name]}"


def test_a_text_can_stand_in_a_comment_or_a_literal_of_inductors_code():
    from attnjit._torch.packing import pack, unpack

    call = {"score_mod": "".join(map(chr, range(300))) + '\u2028 """ \\n `n', "mask_mod": MOD}
    packed = pack(call, [])
    assert packed[-1].isprintable()
    assert not set(packed[-1]) & set("'\"\\")
    assert unpack([], *packed) == call


def test_calls_as_they_were_once_saved_keep_their_meaning():
    """Add to these, but never change one."""
    ops, (q, k, v), table = torch.ops.attnjit, qkv(20, 30), random(4, dtype=torch.float32)
    names = "mod_inputs.table window_size.0 window_size.1 softmax_scale mod_inputs.gain "
    text = "// It `x22floors`x22 the scores.`nreturn fmaxf(gain * score, floor) + table(head);"
    names += f"score_mod:{len(text)} causal=True mod_inputs.floor=-inf out_like_q=True"
    heads_first = q.transpose(1, 2).contiguous().transpose(1, 2)
    found = ops.attention(heads_first, k, v, [table], [9, -1], [0.25, 2.0], names, text)
    options = {"window_size": (9, -1), "softmax_scale": 0.25, "causal": True, "score_mod": MOD}
    inputs = {"table": table, "gain": 2.0, "floor": -torch.inf}
    out, lse = attnjit.flash_attn_func(q, k, v, **options, mod_inputs=inputs, return_lse=True)
    assert [torch.equal(*pair) for pair in zip(found, (out, lse), strict=True)] == [True, True]
    assert found[0].stride() == heads_first.stride()

    names = "d_lse wanted:0 causal=True deterministic=True"
    found = ops.attention_backward(q, k, v, out, lse, q, [lse], [], [], names, "")
    wanted = attnjit.backward(q, q, k, v, out, lse, d_lse=lse, causal=True, deterministic=True)
    assert all(map(torch.equal, found, (wanted.q, wanted.k, wanted.v)))

    written = torch.empty_like(out)
    ops.attention_into([written], [q, k, v], [], [], "out q k v causal=True", "")
    assert torch.equal(written, attnjit.flash_attn_func(q, k, v, causal=True))
    found = ops.merge_states([out, q, lse, -lse], [], [], "outs.0 outs.1 lses.0 lses.1", "")
    assert all(map(torch.equal, found, attnjit.merge_states([out, q], [lse, -lse])))
    found = ops.convert([q], [], [], "input dtype=int8 derive_descale=True", "")
    assert all(map(torch.equal, found, attnjit.quantize(q, torch.int8)))
    assert ops.convert([q], [], [], "input return_amax=True", "")[0] == q.abs().max()
    names = "k_cache v_cache k v slots rotary_interleaved=True"
    ops.append_kv([k, v], [q[0, :1, :2], q[1, :1, :2], integers(31)], [], [], names, "")
    assert torch.equal(torch.stack([k[1, 1], v[1, 1]]), q[:, 0, :2])


def test_a_keyword_of_a_later_release_is_refused():
    with pytest.raises(attnjit.Error, match="novelty is an unknown keyword: install the release"):
        torch.ops.attnjit.attention(*qkv(20, 30), [], [3], [], "novelty", "")
    with pytest.raises(attnjit.Error, match="novelty is an unknown keyword: install the release"):
        torch.ops.attnjit.convert([random(8)], [3], [], "input novelty return_amax=True", "")


class Model(torch.nn.Module):
    """Calls each kind of operator, with every kind of argument."""

    def __init__(self):
        super().__init__()
        self.qkv = torch.nn.Linear(32, 3 * 4 * 64)
        self.register_buffer("table", torch.randn(4))

    def forward(self, x, cache, slots):
        q, k, v = self.qkv(x).unflatten(-1, (3, 4, 64)).unbind(2)
        heads_first = [tensor.transpose(1, 2).contiguous() for tensor in (q, k, v)]
        dense = attnjit.scaled_dot_product_attention(*heads_first, is_causal=True)
        inputs = {"table": self.table.float(), "gain": 2.0, "floor": -torch.inf}
        near = attnjit.flash_attn_func(
            *(q, k, v, 0.0, 0.25, True, (9, -1)), score_mod=MOD, mod_inputs=inputs, return_lse=True
        )
        attnjit.append_kv(k[:, 0], v[:, 0], cache[0], cache[1], slots)
        starts = torch.arange(3, device=x.device, dtype=torch.int32)
        rows = q.flatten(0, 1), *cache.flatten(1, 2)
        out, lse = attnjit.flash_attn_varlen_func(
            *rows, starts * x.shape[1], starts * 16, x.shape[1], 16, return_lse=True
        )
        far = out.view(q.shape), lse.unflatten(1, (2, -1)).transpose(0, 1)
        merged, _ = attnjit.merge_states([near[0], far[0]], [near[1], far[1]])
        codes, descale = attnjit.quantize(merged, torch.int8)
        return dense, codes * descale


def arguments(length):
    return random(2, length, 32), random(2, 2, 16, 4, 64), integers(3, 20)


def exported(model, strict):
    length = {1: torch.export.Dim("length", min=2)}
    with torch.no_grad():
        return torch.export.export(
            model, arguments(20), dynamic_shapes=(length, None, None), strict=strict
        )


def assert_same_in_a_new_process(model, load, folder):
    """The process has never called attnjit, and has another length than the export had."""
    inputs = arguments(27)
    torch.save(inputs, folder / "inputs.pt")
    script = f"""
import attnjit, device, torch
assert torch.ops.attnjit.flex_attention
inputs = torch.load("inputs.pt")
with torch.no_grad():
    torch.save([*{load}(*inputs), inputs[1]], "results.pt")
"""
    path = f"import sys; sys.path.append({str(Path(__file__).parent)!r})"
    subprocess.run([sys.executable, "-c", path + script], cwd=folder, check=True, timeout=500)
    with torch.no_grad():
        wanted = [*model(*inputs), inputs[1]]
    for found, eager in zip(torch.load(folder / "results.pt"), wanted, strict=True):
        assert distance(found, eager) < 0.01


@pytest.fixture
def model():
    return Model().to(DEVICE, torch.bfloat16)


DECOMPOSED = [pytest.mark.full, fails_before_torch_2_7("it loads no functionalised custom call")]


@pytest.mark.parametrize("strict", [False, pytest.param(True, marks=DECOMPOSED)])
def test_an_exported_model_runs_in_a_new_process(model, strict, tmp_path):
    program = exported(model, strict)
    torch.export.save(program.run_decompositions() if strict else program, tmp_path / "model.pt2")
    assert_same_in_a_new_process(model, "torch.export.load('model.pt2').module()", tmp_path)


@pytest.mark.full
@fails_before_torch_2_7("it saves no list that mixes symbols and integers")
def test_a_model_from_aotinductor_runs_in_a_new_process(model, tmp_path):
    path = str(tmp_path / "model.pt2")
    with torch.no_grad():
        torch._inductor.aoti_compile_and_package(exported(model, strict=False), package_path=path)
    assert_same_in_a_new_process(model, "torch._inductor.aoti_load_package('model.pt2')", tmp_path)


def test_an_exported_program_trains():
    class Attention(torch.nn.Module):
        def forward(self, q, k, v):
            return attnjit.flash_attn_func(q, k, v, causal=True, deterministic=True)

    inputs = tuple(qkv(20, 30))
    program = torch.export.export(Attention(), inputs, strict=False).module()
    inputs[0].requires_grad_()
    found, wanted = (
        torch.autograd.grad(f(*inputs).sum(), inputs[0]) for f in (program, Attention())
    )
    assert torch.equal(*found, *wanted)


@pytest.mark.full
def test_the_operators_are_there_if_torch_is_imported_first():
    script = """
import torch, attnjit
from torch.utils.flop_counter import FlopCounterMode
print(torch.ops.attnjit.attention in FlopCounterMode().flop_registry)
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"True\n"
