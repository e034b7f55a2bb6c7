"""Each traced operation gives what torch gives, and so does its derivative.

With one key the LSE is the mod's result. Each head runs another function, so one kernel has many.
"""

import pytest
from device import DEVICE

import attnjit

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytestmark = pytest.mark.usefixtures("gpu")


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(_ctx, x):
        return x.round()

    @staticmethod
    def backward(_ctx, gradient):
        return 2 * gradient


def in_place(x, y):
    x = x * 1
    x += y
    x *= 2
    return x.clamp_(max=1)


def of_integers(table):
    """Each takes an index `i`, and `a` and `b` of either sign; `b` is not 0."""
    return [
        lambda i, a, b: a % b * 100 + a // b,
        lambda i, a, b: (i - 40) % 7 * 100 + (i - 40) // 7,
        lambda i, a, b: (i - 40) % 8 * 100 + (i - 40) // 8,
        lambda i, a, b: (i - 40) % -7 * 100 + (i - 40) // -7,
        lambda i, a, b: i % 7 * 100 + 1000 // (i + 1),
        lambda i, a, b: torch.fmod(a, b) * 100 + torch.div(a, b, rounding_mode="trunc"),
        lambda i, a, b: (i * 2654435761 + 12345) % 1009,
        lambda i, a, b: (i * 6364136223846793005 + a) >> 50,
        lambda i, a, b: (i * 123456789).int() // 1000 + (i * 7).to(torch.uint8) + a.to(torch.int8),
        lambda i, a, b: (a & b) + 100 * (a | 5) - 7 * (a ^ ~b),
        lambda i, a, b: (a << 3) + (a >> 1) + (1 << i) % 1001 + (a >> i),
        lambda i, a, b: a.abs() - b.sign() + a.clamp(-3, 4) * torch.maximum(a, b) - (-a) ** 2,
        lambda i, a, b: 2 ** (i % 9) + b ** (i % 4),
        lambda i, a, b: (a > b) + 2 * (a <= 0) + 4 * ((a != b) ^ (b == 1)) + 8 * ~(a >= 2),
        lambda i, a, b: ((a > 0) + (b > 0)) * 2 + torch.logical_and(a, b - 1),
        lambda i, a, b: a / b + (i / 3).floor() + (a * 0.3).long(),
        lambda i, a, b: table[b, a] + table[-1][i - 70] + table[:, 3:50:2][b, a],
        lambda i, a, b: table[..., i][b] + table.T[i, 0] + (table.exp() + 1)[b, i],
        lambda i, a, b: table[b, :5].sum() + table[b, :4].dot(table[0, 4:8]) + table[b].amax(),
        lambda i, a, b: table[b, :6].mean() + (table[b, :20] * 2)[a] + table.shape[1],
        lambda i, a, b: (torch.arange(5, device=i.device) == a).any() * torch.tensor(2.5),
        lambda i, a, b: torch.stack([a, b, i])[i % 3] + torch.tensor([3, 1, 4]).to(i.device)[i % 3],
    ]


OF_FLOATS = [
    lambda x, y: x * y - x / y + 3 / y - (1 - x) / 7,
    lambda x, y: x % y + x.detach() // y.detach() + torch.fmod(x, y),
    lambda x, y: x**2 + y.abs() ** x + 2**x + y.abs() ** 0.5 + y**-2,
    lambda x, y: x.exp() + x.exp2() + x.expm1() + y.abs().log() + y.abs().log2() + x.abs().log1p(),
    lambda x, y: y.abs().sqrt() + y.abs().rsqrt() + y.reciprocal() + x.square(),
    lambda x, y: x.sin() + x.cos() + x.atan() + torch.atan2(x, y) + x.sinh() + x.asinh(),
    lambda x, y: x.tanh() + x.sigmoid() + x.erf() + x.erfc() * 2,
    lambda x, y: F.gelu(x) + F.gelu(y, approximate="tanh") + F.silu(x) + F.relu(y),
    lambda x, y: F.softplus(x) + F.leaky_relu(y) + F.elu(x) + F.logsigmoid(y),
    lambda x, y: x.clamp(-0.5, 0.7) + torch.minimum(x, y) + torch.max(x, -y) + x.clamp(min=y),
    lambda x, y: torch.where(x > y, x, 2 * y) + x.masked_fill(y < 0, 3.0) + torch.lerp(x, y, 0.3),
    lambda x, y: x.floor() + x.ceil() + x.round() + x.trunc() + x.sign() * y,
    lambda x, y: x.detach() * x + StraightThrough.apply(y * x),
    in_place,
    lambda x, y: y,
    lambda x, y: torch.zeros_like(x) + 1.5,
]


def by_head(functions, head, *operands):
    result = 0.0
    for index, function in enumerate(functions):
        result = torch.where(head == index, function(*operands), result)
    return result


def results(score_mod, scores, dim=4):
    """For scores of [heads, queries]. That head dim takes simt, which has few copies of a mod."""
    q = F.pad(scores[None, ..., None], (0, dim - 1))
    k = scores.new_ones(1, len(scores), 1, dim)
    return attnjit.flex_attention(q, k, k, score_mod, scale=1.0, return_lse=True)[1][0]


def test_integers_and_indices_have_pythons_meaning():
    rows = 70
    table = torch.randn(9, rows, device=DEVICE)
    a = torch.randint(-20, 20, (rows,), device=DEVICE)
    b = torch.randint(1, 9, (rows,), device=DEVICE) * (
        torch.arange(rows, device=DEVICE) % 2 * 2 - 1
    )
    functions = of_integers(table)
    found = results(
        lambda _s, _b, head, i, _j: by_head(functions, head, i, a[i], b[i]),
        torch.zeros(len(functions), rows, device=DEVICE),
    )
    operands = list(zip(torch.arange(rows), a.cpu(), b.cpu(), strict=True))
    for index, function in enumerate(of_integers(table.cpu())):
        expected = torch.stack([function(*each).float() for each in operands])
        torch.testing.assert_close(
            found[index].cpu(), expected, rtol=1e-6, atol=1e-5, msg=str(index)
        )


def test_functions_of_floats_have_torchs_values_and_derivatives():
    x = torch.randn(len(OF_FLOATS), 40, device=DEVICE).requires_grad_()
    y = ((torch.rand_like(x) + 0.5) * torch.randn_like(x).sign()).requires_grad_()
    found = results(lambda s, _b, head, i, _j: by_head(OF_FLOATS, head, s, y[head, i]), x)
    expected = torch.stack([f(x[i].double(), y[i].double()) for i, f in enumerate(OF_FLOATS)])
    pairs = zip(
        *([r, *torch.autograd.grad(r.sum(), [x, y])] for r in (found, expected)), strict=True
    )
    for ours, truth in pairs:
        torch.testing.assert_close(ours, truth.float(), rtol=1e-4, atol=1e-4)


def test_the_quick_functions_of_16_bits_have_five_digits():
    functions = [torch.erf, torch.exp, lambda x: (x.abs() + 0.01).log(), lambda x: x / (x * x + 1)]
    x = torch.linspace(-7, 7, 500, device=DEVICE).bfloat16().repeat(len(functions), 1)
    found = results(lambda s, _b, head, _i, _j: by_head(functions, head, s), x, dim=64)
    expected = torch.stack([f(row.double()) for f, row in zip(functions, x, strict=True)])
    torch.testing.assert_close(found, expected.float(), rtol=1e-5, atol=2e-6)
