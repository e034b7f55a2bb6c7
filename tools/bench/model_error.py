#!/usr/bin/env python3
"""Measures what each 8-bit mode does to a language model of transformers, on a text of your own.

The model runs in fp32, and only its attention changes. The reports:
  predictions  perplexity and KL divergence, with the mode in every layer
  outputs      the error of attention on the unquantised model's Q, K and V, in the first window

Run it as: PYTHONPATH=build/python tools/bench/model_error.py predictions openai-community/gpt2 TEXT
"""

from __future__ import annotations

import argparse
import math
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

from eight_bit_arithmetic import by_arithmetic, plain_attention
from eight_bit_modes import BF16, MODES, by_kernels

Tensor = torch.Tensor
Attention = Callable[[Tensor, Tensor, Tensor, float], Tensor]
WAYS = {"kernels": by_kernels, "arithmetic": by_arithmetic}


def in_mode(name: str, way: str) -> Attention:
    def attention(q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        q, k, v = (x.to(BF16).contiguous() for x in (q, k, v))
        return WAYS[way](MODES[name], q, k, v, scale).float()

    return attention


def final_states(model: Any, window: Tensor, attention: Attention) -> Tensor:
    """Runs the model up to its head, with this causal attention in every layer."""

    def entry(_: Any, q: Tensor, k: Tensor, v: Tensor, *_mask: Any, **rest: Any) -> Any:
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        return attention(q, k, v, rest.get("scaling") or q.shape[3] ** -0.5), None

    own = model.config._attn_implementation
    transformers.AttentionInterface.register("measured", entry)
    model.set_attn_implementation("measured")
    states: Tensor = model.base_model(window[None], use_cache=False).last_hidden_state[0]
    model.set_attn_implementation(own)
    return states


def distance(result: Tensor, other: Tensor) -> float:
    return float((result.double() - other.double()).norm() / other.double().norm())


def activations(model: Any, window: Tensor) -> list[tuple[Tensor, Tensor, Tensor, float]]:
    """Each layer's Q, K, V and scale. It refuses a model that the reports would misjudge."""
    calls = []

    def recorded(q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        calls.append((q, k, v, scale))
        return plain_attention(q, k, v, scale)

    logits = model.lm_head(final_states(model, window, recorded)[-16:])
    own = model(window[None], use_cache=False, logits_to_keep=16).logits[0]
    if not calls or not distance(logits, own) < 1e-3:
        raise SystemExit(
            "model: choose one with plain causal attention through transformers' attention"
            " interface, and with nothing after its lm_head"
        )
    return calls


def loss_and_divergence(
    window: Tensor, predicted: Iterable[Tensor], exact: list[Tensor]
) -> tuple[float, float]:
    """Both in nats for each token. `exact` is what log_probabilities gave without quantising."""
    loss = divergence = 0.0
    for own, true, targets in zip(predicted, exact, pieces(window[1:]), strict=True):
        loss -= float(own.gather(1, targets[:, None]).sum())
        divergence += float((true - own).mul_(true.exp()).sum())
    return loss / (len(window) - 1), divergence / (len(window) - 1)


def pieces(tokens: Tensor) -> tuple[Tensor, ...]:
    """A whole window's logits take gigabytes with a large vocabulary."""
    return torch.split(tokens, 128)


def log_probabilities(model: Any, states: Tensor) -> Iterator[Tensor]:
    return (model.lm_head(piece).log_softmax(1) for piece in pieces(states[:-1]))


def standard_error(samples: list[float]) -> float:
    return statistics.stdev(samples) / math.sqrt(len(samples))


def report_predictions(model: Any, windows: list[Tensor], modes: list[str], way: str) -> None:
    activations(model, windows[0])  # For its check of the model.
    losses: list[float] = []
    rises: dict[str, list[float]] = {name: [] for name in modes}
    divergences: dict[str, list[float]] = {name: [] for name in modes}
    for window in windows:
        exact = list(log_probabilities(model, final_states(model, window, plain_attention)))
        losses.append(loss_and_divergence(window, exact, exact)[0])
        for name in modes:
            own = log_probabilities(model, final_states(model, window, in_mode(name, way)))
            loss, divergence = loss_and_divergence(window, own, exact)
            rises[name].append(loss - losses[-1])
            divergences[name].append(divergence)
        print(f"window {len(losses)} of {len(windows)}", file=sys.stderr)

    print(f"Unquantised perplexity: {math.exp(statistics.mean(losses)):.2f}")
    print("Each ± is a standard error over the windows.\n")
    print(f"| Mode, by {way} | Perplexity | KL divergence, millinats |\n|---|---|---|")
    for name in modes:
        ratio = math.exp(statistics.mean(rises[name]))
        change = f"{ratio - 1:+.2%} ± {ratio * standard_error(rises[name]):.2%}"
        mean, error = statistics.mean(divergences[name]), standard_error(divergences[name])
        print(f"| {name} | {change} | {1000 * mean:.2f} ± {1000 * error:.2f} |")


def report_outputs(
    model: Any, window: Tensor, modes: list[str], ways: list[str], layers: list[int] | None
) -> None:
    """With two ways, it also tells how far apart their outputs are."""
    calls = activations(model, window)
    layers = layers or list(range(len(calls)))
    if not all(0 <= layer < len(calls) for layer in layers):
        raise SystemExit(f"--layers: give numbers from 0 to {len(calls) - 1}")
    exact = {}
    for layer in layers:
        q, k, v, scale = calls[layer]
        exact[layer] = plain_attention(q.double(), k.double(), v.double(), scale)

    titles = [f"By {way}" for way in ways] + ["Apart"] * (len(ways) - 1)
    print("Relative errors: the mean over the layers, the largest, and the layer of that.\n")
    print(f"| Mode | {' | '.join(titles)} |\n|---|{'---|' * len(titles)}")
    for name in modes:
        rows = []
        for layer in layers:
            first, *other = outs = [in_mode(name, way)(*calls[layer]) for way in ways]
            errors = [distance(out, exact[layer]) for out in outs]
            rows.append(errors + [distance(out, first) for out in other])
        cells = (
            f"{column.mean():.2%}, {column.max():.2%} in {layers[column.argmax()]}"
            for column in torch.tensor(rows).T
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def cut_windows(tokens: list[int], length: int, count: int) -> list[Tensor]:
    """They are spread evenly over the text, and do not overlap."""
    stride = len(tokens) // count
    if stride < length:
        raise SystemExit(f"text: it has {len(tokens)} tokens; give one of {length * count} or more")
    return [torch.tensor(tokens[i * stride : i * stride + length]) for i in range(count)]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("model", help="a name on the Hugging Face hub, or a folder")
    common.add_argument("text", type=Path, help="a file in UTF-8")
    common.add_argument("--tokens", type=int, default=1024, help="in a window; by default 1024")
    common.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    common.add_argument("--device", default="cuda", help="torch's; by default cuda")
    reports = parser.add_subparsers(dest="report", required=True)
    ways = "attnjit's kernels, the default, or a model of their arithmetic, which needs no GPU"

    predictions = reports.add_parser("predictions", parents=[common])
    predictions.add_argument("--by", choices=WAYS, default="kernels", help=ways)
    predictions.add_argument("--windows", type=int, default=16, help="by default 16")
    outputs = reports.add_parser("outputs", parents=[common])
    outputs.add_argument("--by", choices=[*WAYS, "both"], default="kernels", help=ways)
    outputs.add_argument("--layers", type=int, nargs="+", help="from 0; by default all")

    arguments = parser.parse_args()
    if arguments.report == "predictions" and arguments.windows < 2:
        parser.error("--windows: a standard error needs 2 or more")
    if not arguments.text.is_file():
        parser.error(f"text: {arguments.text} is no file")
    if arguments.device.startswith("cuda") and not torch.cuda.is_available():
        parser.error("--device: there is no GPU; pass --device cpu --by arithmetic")
    return arguments


@torch.no_grad()
def main() -> None:
    arguments = parse_arguments()
    model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    model.to(arguments.device)
    if not 2 <= arguments.tokens <= (most := model.config.max_position_embeddings):
        raise SystemExit(f"--tokens: give a number from 2 to {most}, which is the model's limit")
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    text = arguments.text.read_text(encoding="utf-8")
    tokens = tokenizer(text, add_special_tokens=False, verbose=False).input_ids
    count = arguments.windows if arguments.report == "predictions" else 1
    windows = [each.to(arguments.device) for each in cut_windows(tokens, arguments.tokens, count)]

    modes = list(dict.fromkeys(arguments.modes))
    print(f"{arguments.model}, {count} x {arguments.tokens} tokens, on {arguments.device}")
    if arguments.report == "predictions":
        report_predictions(model, windows, modes, arguments.by)
    else:
        ways = list(WAYS) if arguments.by == "both" else [arguments.by]
        report_outputs(model, windows[0], modes, ways, arguments.layers)


if __name__ == "__main__":
    main()
