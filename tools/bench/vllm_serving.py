"""Serves the same requests with vLLM on attnjit and on other backends, and compares their speed.

The model has Llama 3.1 8B's sizes and random weights. Lengths are long-tailed, and half of the
prompts start with one of a few prefixes that the cache holds. Each client sends its next request
when the last is answered. All engines stay loaded on one GPU, and take each round in turn.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import random
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

MAX_LENGTH = 32768
WORDS = 128256
MODEL = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "bfloat16",
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": WORDS,
    "max_position_embeddings": MAX_LENGTH,
}

_engines: list[Any] = []  # Each process has one.


class Request(NamedTuple):
    prompt: list[int]
    new_tokens: int


class Round(NamedTuple):
    seconds: float
    new_tokens: int
    first_token_seconds: list[float]


def draw(seed: int, count: int) -> tuple[list[Request], list[Request]]:
    """The requests that put the prefixes in the cache, and those to time."""
    generator = random.Random(seed)

    def words(length: int) -> list[int]:
        return generator.choices(range(WORDS), k=length)

    def long_tailed(median: int, spread: float, most: int) -> int:
        return min(1 + int(median * generator.lognormvariate(0, spread)), most)

    prefixes = [words(length) for length in (1024, 4096, 16384)]
    requests = []
    for index in range(count):
        prefix = generator.choice(prefixes) if index % 2 else []
        prompt = prefix + words(long_tailed(600, 1.3, 15000))
        requests.append(Request(prompt, long_tailed(80, 0.7, 300)))
    return [Request(prefix, 1) for prefix in prefixes], requests


def start(backend: str, folder: str, options: dict[str, Any]) -> None:
    from vllm import LLM

    usual = {"max_model_len": MAX_LENGTH, "max_num_seqs": 64, "max_num_batched_tokens": 8192}
    usual |= {"kv_cache_memory_bytes": 16 << 30}
    llm = LLM(
        folder,
        attention_backend=backend,
        load_format="dummy",
        skip_tokenizer_init=True,
        gpu_memory_utilization=0.1,  # Only a check at start-up, since the cache's size is given.
        **usual | options,
    )
    _engines.append(llm.llm_engine)


def serve(requests: list[Request], clients: int) -> Round:
    from vllm import SamplingParams

    engine, waiting = _engines[0], list(enumerate(requests))[::-1]
    sent: dict[str, float] = {}
    first_token: dict[str, float] = {}
    running, began = 0, time.perf_counter()
    while waiting or running:
        while waiting and running < clients:
            index, (prompt, new_tokens) = waiting.pop()
            greedy = {"temperature": 0, "ignore_eos": True, "detokenize": False}
            sampling = SamplingParams(max_tokens=new_tokens, **greedy)
            sent[str(index)] = time.perf_counter()
            engine.add_request(str(index), {"prompt_token_ids": prompt}, sampling)
            running += 1
        for output in engine.step():
            first_token.setdefault(output.request_id, time.perf_counter() - sent[output.request_id])
            running -= output.finished
    new_tokens = sum(request.new_tokens for request in requests)
    return Round(time.perf_counter() - began, new_tokens, list(first_token.values()))


def run_round(seed: int, count: int, clients: int) -> Round:
    prefixes, requests = draw(seed, count)
    serve(prefixes, clients)
    return serve(requests, clients)


def report(backend: str, rounds: list[Round]) -> None:
    rate = sum(own.new_tokens for own in rounds) / sum(own.seconds for own in rounds)
    waits = [1000 * seconds for own in rounds for seconds in own.first_token_seconds]
    each = ", ".join(f"{own.new_tokens / own.seconds:.0f}" for own in rounds)
    print(
        f"{backend}: {rate:.0f} new tokens a second (by round {each}); to the first token, "
        f"median {statistics.median(waits):.0f} ms, mean {statistics.mean(waits):.0f} ms"
    )


def main(options: dict[str, Any] | None = None) -> None:
    """`options` are further keywords for each engine."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", default=["ATTNJIT", "TRITON_ATTN"])
    parser.add_argument("--requests", type=int, default=64, help="in each round")
    parser.add_argument("--clients", type=int, default=24)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        Path(folder, "config.json").write_text(json.dumps(MODEL))
        engines = {
            backend: stack.enter_context(
                ProcessPoolExecutor(1, spawn, start, (backend, folder, options or {}))
            )
            for backend in args.backends
        }
        # This round compiles the kernels, and is not timed.
        warming = [engine.submit(run_round, 0, 32, args.clients) for engine in engines.values()]
        for future in warming:
            future.result()
        rounds: dict[str, list[Round]] = {backend: [] for backend in engines}
        for seed in range(1, args.rounds + 1):
            for backend, engine in engines.items():
                timed = engine.submit(run_round, seed, args.requests, args.clients)
                rounds[backend].append(timed.result())
    for backend, own in rounds.items():
        report(backend, own)


if __name__ == "__main__":
    main()
