"""Builds one architecture twice, and compares attnjit with `eager` on it in fp32."""

from __future__ import annotations

import copy
import inspect
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import torch
import transformers
from transformers.models.auto import modeling_auto

import attnjit
from tiny_configs import Shrinker
from tiny_inputs import Inputs, candidates, padding

TOLERANCE = 1e-3  # Relative distance, of each tensor of the result.
MOST_PARAMETERS = 60e6
MOST_SECONDS = 4  # Of the processor, to build a model and run it once.
# From the best to the worst. An architecture gets the worst of its cases.
VERDICTS = (
    "not buildable",
    "equal to eager, with no call of attnjit",
    "equal to eager",
    "equal to eager, where ties in a top-k fall alike",
    "equal to sdpa, where eager differs from that",
    "refused at load",
    "refused later, naming attnjit",
    "refused otherwise",
    "silently different",
)
UNBUILT, UNUSED, EQUAL, TIED, AS_SDPA = VERDICTS[:5]
REFUSED_AT_LOAD, REFUSED_LATER, CRASHED, DIFFERENT = VERDICTS[5:]
_HEADS = ("SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ", "IMAGE_TEXT_TO_TEXT", "CAUSAL_LM")

Case = Callable[[Any], list[torch.Tensor]]


class Outcome(NamedTuple):
    verdict: str
    detail: str


def architectures() -> dict[str, list[str]]:
    """The classes to try for each model type: one that generates, and the bare model."""
    tables = {k: v for k, v in vars(modeling_auto).items() if k.endswith("_MAPPING_NAMES")}
    first = [*(f"MODEL_FOR_{head}_MAPPING_NAMES" for head in _HEADS), "MODEL_MAPPING_NAMES"]
    classes: dict[str, list[str]] = {}
    for table in (*first, *(name for name in tables if name.startswith("MODEL_FOR"))):
        for model_type, names in tables[table].items():
            is_encoder = model_type in tables["MODEL_FOR_MASKED_LM_MAPPING_NAMES"]
            if table == "MODEL_FOR_CAUSAL_LM_MAPPING_NAMES" and is_encoder:
                continue
            name = names if isinstance(names, str) else names[0]
            known = classes.setdefault(model_type, [])
            if not known or (table == "MODEL_MAPPING_NAMES" and name not in known):
                known.append(name)
    return classes


@torch.no_grad()
def compare(model_type: str, device: str) -> Outcome:
    try:
        # On the CPU, since an index out of range would end all further use of a GPU.
        eager, config, inputs = _first_that_runs(model_type)
    except Exception as error:
        return Outcome(UNBUILT, _described(error))
    wanted = _results(eager, inputs, "cpu")
    if device != "cpu":
        wanted = _results(eager.to(device), inputs, device, list(wanted))
    if not wanted:
        return Outcome(UNBUILT, "eager gives no numbers")
    try:
        ours = _build(type(eager), config, "attnjit").to(device)
    except Exception as error:
        return Outcome(REFUSED_AT_LOAD if _is_ours(error) else CRASHED, _described(error))
    cases = _cases(ours, inputs, device)
    outcomes = {name: _judge(partial(cases[name], ours), wanted[name]) for name in wanted}
    for name in [name for name in wanted if outcomes[name].verdict == DIFFERENT]:
        usual = _build(type(eager), config, None).to(device)  # SDPA, in each part that has it.
        sdpas = _results(usual, inputs, device, [name]).get(name)
        if sdpas and _judge(partial(cases[name], ours), sdpas).verdict == EQUAL:
            outcomes[name] = Outcome(AS_SDPA, outcomes[name].detail)
            continue
        with _ties_as_in(partial(cases[name], eager)):
            if _judge(partial(cases[name], ours), wanted[name]).verdict == EQUAL:
                outcomes[name] = Outcome(TIED, outcomes[name].detail)
    worst = max((outcome.verdict for outcome in outcomes.values()), key=VERDICTS.index)
    details = (f"{name}: {detail}" for name, (it, detail) in outcomes.items() if it == worst)
    return Outcome(worst, "; ".join(details))


@contextmanager
def _ties_as_in(run: Callable[[], object]) -> Iterator[None]:
    """Makes each `torch.topk` choose as it did in `run`, if its values are the same but for noise.

    Detectors pick their queries so, and in a tiny one the candidates differ in their last bit.
    """
    topk, earlier = torch.topk, []

    def record(*args: Any, **options: Any) -> Any:
        earlier.append(topk(*args, **options))
        return earlier[-1]

    def replay(*args: Any, **options: Any) -> Any:
        own, other = topk(*args, **options), earlier.pop(0)
        return other if torch.allclose(own.values, other.values, atol=1e-6) else own

    with mock.patch("torch.topk", record):
        run()
    with mock.patch("torch.topk", replay):
        yield


def _first_that_runs(model_type: str) -> tuple[Any, Any, Inputs]:
    default = transformers.AutoConfig.for_model(model_type)
    errors: list[Exception] = []
    for name in architectures()[model_type]:
        for shrinker in (Shrinker(32), Shrinker(64, True), Shrinker(128), Shrinker(None)):
            try:
                config = type(default).from_dict(shrinker.shrunk(default.to_dict()))
                kind = getattr(transformers, name)
                with torch.device("meta"):
                    size = kind._from_config(copy.deepcopy(config)).num_parameters()
                if size > MOST_PARAMETERS:
                    raise ValueError(f"it still has {size} parameters")
                with _time_limit():
                    model = _build(kind, config, "eager")
                    return model, config, _first_inputs(model)
            except TimeoutError:
                raise  # The other ways to shrink it leave more.
            except Exception as error:
                errors.append(error.with_traceback(None))
    raise errors[0]


@contextmanager
def _time_limit() -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise TimeoutError("it is still too slow")

    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _first_inputs(model: Any) -> Inputs:
    failure: Exception = ValueError("its inputs are of no known kind")
    for inputs in candidates(model):
        try:
            model(**inputs)
            return inputs
        except TimeoutError:
            raise
        except Exception as error:
            failure = error
    raise failure


def _build(kind: Any, config: Any, implementation: str | None) -> Any:
    """With weights that spread the scores, and no gate at zero that would hide attention."""
    torch.manual_seed(0)
    options = {"attn_implementation": implementation, "experts_implementation": "eager"}
    model = kind._from_config(copy.deepcopy(config), dtype=torch.float32, **options)
    for weight in model.parameters():
        if weight.dim() == 2 and weight.is_floating_point() and weight.numel():
            weight.normal_(0, weight.shape[1] ** -0.5)
        elif weight.is_floating_point() and not (weight.abs() > 1e-3).any():
            weight.normal_(0, 0.2)
    return model.float().eval()


def _cases(model: Any, inputs: Inputs, device: str) -> dict[str, Case]:
    names = inspect.signature(model.forward).parameters
    # The others may pool their first row, which must then be real.
    real = padding(inputs, model.can_generate()) if "attention_mask" in names else None
    inputs = {name: tensor.to(device) for name, tensor in inputs.items()}
    cases: dict[str, Case] = {"plain": partial(_forward, inputs)}
    if "use_cache" in names:
        cases["uncached"] = partial(_forward, {**inputs, "use_cache": False})
    if real is not None:
        cases["padded"] = partial(_forward, {**inputs, "attention_mask": real.to(device)})
    if model.can_generate():
        prompt = dict(inputs)
        if real is not None and "input_ids" in inputs:
            prompt["attention_mask"] = real.cummax(1).values.to(device)
        cases["generate"] = partial(_generate, prompt)
        static = {"cache_implementation": "static", "disable_compile": True}
        cases["static cache"] = partial(_generate, {**prompt, **static})
    return cases


def _forward(inputs: Inputs, model: Any) -> list[torch.Tensor]:
    """Without the rows of padding, which have no meaning."""
    torch.manual_seed(2)
    tensors, real = list(_tensors(model(**inputs))), inputs.get("attention_mask")
    if real is None:
        return tensors
    return [tensor[real.bool()] if tensor.shape[:2] == real.shape else tensor for tensor in tensors]


def _generate(inputs: Inputs, model: Any) -> list[torch.Tensor]:
    torch.manual_seed(2)
    options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    if model.config.is_encoder_decoder and model.generation_config.decoder_start_token_id is None:
        model.generation_config.decoder_start_token_id = 1
    inputs = copy.deepcopy(inputs)  # Some models write to them.
    return list(model.generate(**inputs, max_new_tokens=2, **options).logits)


def _tensors(result: Any) -> Iterator[torch.Tensor]:
    if isinstance(result, torch.Tensor) and result.is_floating_point():
        yield result
    elif isinstance(result, dict):  # No fused attention gives its weights.
        yield from _tensors([part for name, part in result.items() if "attentions" not in name])
    elif isinstance(result, tuple | list):
        for part in result:
            yield from _tensors(part)


def _results(
    model: Any, inputs: Inputs, device: str, only: list[str] | None = None
) -> dict[str, list[torch.Tensor]]:
    """Of the cases that this reference itself can run."""
    results = {}
    for name, case in _cases(model, inputs, device).items():
        try:
            tensors = case(model) if only is None or name in only else []
        except Exception:
            continue
        if tensors and not any(tensor.isnan().any() for tensor in tensors):
            results[name] = tensors
    return results


def _judge(run: Callable[[], list[torch.Tensor]], wanted: list[torch.Tensor]) -> Outcome:
    try:
        with mock.patch.object(attnjit._abi, "forward", wraps=attnjit._abi.forward) as launch:
            found = run()
    except Exception as error:
        return Outcome(REFUSED_LATER if _is_ours(error) else CRASHED, _described(error))
    if [tensor.shape for tensor in found] != [tensor.shape for tensor in wanted]:
        return Outcome(DIFFERENT, "other shapes")
    distance = float(torch.stack(list(map(_distance, found, wanted))).max())
    verdict = (EQUAL if launch.called else UNUSED) if distance < TOLERANCE else DIFFERENT
    return Outcome(verdict, f"{distance:.0e}")


def _distance(found: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """A logit that is ruled out is infinite or huge, and would drown the rest."""
    found, wanted = (tensor.double().clamp(-1e4, 1e4) for tensor in (found, wanted))
    size = wanted.where(wanted.abs() < 1e4, 0).norm()
    distance: torch.Tensor = (found - wanted).norm() / size.clamp(min=1e-20)
    return distance


def _is_ours(error: Exception) -> bool:
    return isinstance(error, attnjit.Error) and "attnjit" in str(error)


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
