"""Takes a score_mod apart into the terms of a sum, and finds those that are built-in options."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import torch

from attnjit._flex.evaluation import evaluate
from attnjit._flex.expression import Node, apply, constant, in_order, name, reads, rewritten
from attnjit._flex.trace import Trace

Terms = dict[Node, float]  # A sum of nodes, each times its factor.

_ZERO, _ONE = constant(0.0), constant(1.0)
_SCORE, _QUERY, _KEY = name("score"), name("query"), name("key")
_POLYNOMIAL = ("constant", "name", "cast", "add", "sub", "neg", "mul", "div")


class Product(NamedTuple):
    """A dot product of a vector for each query and one for each key, as of MLA's rotary parts."""

    of_query: Node  # These two read element 0.
    of_key: Node
    length: int
    factor: float


class BuiltIn(NamedTuple):
    factor: float  # Of the scale.
    softcap: float
    slope: Node | None = None
    bias: Node | None = None
    product: Product | None = None


@functools.lru_cache(maxsize=512)
def implies_causal(mask: Node) -> bool:
    """Whether the mask is `key <= query` and something else."""
    if mask.op == "and":
        return any(map(implies_causal, mask.args))
    if mask.op not in ("lt", "le") or mask.args[0].kind != "int":
        return False
    terms = _terms(apply("sub", *mask.args))
    return terms.pop(_ONE, 0) >= 0 and terms == {_KEY: 1, _QUERY: -1}


def _terms(x: Node, factor: float = 1.0) -> Terms:
    terms: Terms = {}
    stack = [(x, factor)]
    for _ in range(4096):  # A node that is used twice is visited twice.
        if not stack:
            return {term: factor for term, factor in terms.items() if factor != 0}
        y, share = stack.pop()
        constants = [arg.value for arg in y.args if arg.op == "constant"]
        if y.op in ("add", "sub"):
            stack += [(y.args[1], share if y.op == "add" else -share), (y.args[0], share)]
        elif y.op == "neg":
            stack.append((y.args[0], -share))
        elif y.op == "mul" and constants:
            stack.append((y.args[y.args[0].op == "constant"], share * constants[0]))
        elif y.op == "div" and y.args[1].op == "constant" and constants[-1] != 0:
            stack.append((y.args[0], share / constants[-1]))
        else:
            term, share = (_ONE, share * y.value) if y.op == "constant" else (y, share)
            terms[term] = terms.get(term, 0) + share
    return {x: factor}


@functools.lru_cache(maxsize=512)
def built_in(trace: Trace, looks_back: bool) -> BuiltIn | None:
    terms = _terms(trace.result)
    carriers = [x for x in terms if "score" in x.names]
    if len(carriers) != 1 or not all(map(math.isfinite, terms.values())):
        return None
    carrier, outer = carriers[0], terms.pop(carriers[0])
    inner = _terms(carrier.args[0]) if carrier.op == "tanh" else {}
    if carrier is _SCORE:
        form = BuiltIn(outer, 0.0)
    elif list(inner) == [_SCORE] and math.isfinite(inner[_SCORE]):
        form = BuiltIn(outer * inner[_SCORE], abs(outer))
    else:
        return None
    if not _has_usual_slope(trace.slope, carrier, form.factor):
        return None
    # A detach() or an autograd.Function may also stand between a learned tensor and the sum.
    learned = trace.learned.intersection(in_order(terms))
    if any(_terms(trace.slopes.get(x, _ZERO)) != _derivative(terms, x) for x in learned):
        return None
    if product := _product(terms):
        return form._replace(product=product) if not form.softcap and form.factor else None
    for x, factor in terms.items():
        is_bias = factor == 1 and _is_bias(x) and form.bias is None
        alibi = None if is_bias or form.slope else _alibi_slope(x, factor, looks_back)
        if is_bias:
            form = form._replace(bias=x)
        elif alibi and learned.isdisjoint(in_order([alibi])):
            form = form._replace(slope=alibi)
        else:
            return None
    return form


def _derivative(terms: Terms, read: Node) -> Terms:
    """Of the terms that are the read itself, or its product with another."""
    derivative = {_ONE: terms[read]} if read in terms else {}
    for x, factor in terms.items():
        if x.op == "mul" and read in x.args:
            derivative[x.args[x.args[0] is read]] = factor
    return derivative


def _has_usual_slope(slope: Node | None, carrier: Node, factor: float) -> bool:
    """A detach() or an autograd.Function may have changed the derivative by the score.

    That of a tanh must be a polynomial in the tanh, and equal the usual one at many points.
    """
    if slope is None or reads([slope]):
        return False
    if carrier is not _SCORE:
        if rewritten([slope], lambda x: _ONE if x is carrier else x)[slope].names:
            return False
        slope = rewritten([slope], lambda x: _SCORE if x is carrier else x)[slope]
    if slope.names - {"score"} or any(x.op not in _POLYNOMIAL for x in in_order([slope])):
        return False
    with torch.utils._python_dispatch._disable_current_modes():
        points = torch.linspace(-0.9, 0.9, 19, device="cpu")
        expected = factor * (torch.ones_like(points) if carrier is _SCORE else 1 - points**2)
        return torch.allclose(evaluate(slope, {"score": points}, []), expected, atol=0)


def _is_bias(x: Node) -> bool:
    axes = set(x.args)
    is_plain = x.op == "read" and len(axes) == len(x.args) and all(a.op == "name" for a in axes)
    return is_plain and {_QUERY, _KEY} <= axes


def _alibi_slope(x: Node, factor: float, looks_back: bool) -> Node | None:
    """ALiBi adds -slope * |query - key|."""
    pairs = [x.args, x.args[::-1]] if x.op == "mul" else [(_ONE, x)]
    for slope, distance in pairs:
        times = _times_distance(distance, looks_back)
        if times and slope.names <= {"batch", "head"}:
            return apply("mul", slope, -factor * times)
    return None


def _times_distance(x: Node, looks_back: bool) -> float:
    """The factor by which x is |query - key|, or 0."""
    terms = _terms(x)
    if len(terms) == 1:
        ((inner, factor),) = terms.items()
        if inner.op == "abs":
            return factor * abs(_times_distance(inner.args[0], looks_back=True))
        if inner.op == "cast" and inner.kind == "float":
            return factor * _times_distance(inner.args[0], looks_back)
    is_difference = terms.keys() == {_QUERY, _KEY} and terms[_QUERY] == -terms[_KEY]
    return terms[_QUERY] if is_difference and looks_back else 0.0


def _product(terms: Terms) -> Product | None:
    first = next(iter(terms), None)
    if first is None or first.op != "mul" or len(terms) < 2 or len(set(terms.values())) > 1:
        return None
    if not all(x.op == "read" and x.args for x in first.args):
        return None
    of_query, of_key = sorted(first.args, key=lambda x: "key" in x.names)
    if "key" in of_query.names or "query" in of_key.names:
        return None
    for at, term in enumerate(terms):
        expected = [(x.value, (*x.args[:-1], constant(at))) for x in first.args]
        if term.op != "mul" or [(x.value, x.args) for x in term.args] != expected:
            return None
    return Product(of_query, of_key, len(terms), terms[first])
