"""Lets the tokens of an image see each other, in the models that ask for it: Gemma 3 and 4."""

from __future__ import annotations

import functools
import logging
from typing import Any

import torch
from sglang.srt.model_executor.forward_context import get_attn_backend

from attnjit.integrations.sglang.backend import AttnjitBackend


def take_ranges(model: Any) -> None:
    """The model's own `prepare_attn_masks` serves only the built-in backends that it knows."""
    if not hasattr(model, "prepare_attn_masks"):
        return
    config = model.config.text_config
    is_gemma_3 = config.model_type.startswith("gemma3")
    if not is_gemma_3 and getattr(config, "use_bidirectional_attention", None) != "vision":
        return
    for_other_backends = model.prepare_attn_masks

    def prepare(batch: Any, input_ids: torch.Tensor, mask_dtype: torch.dtype) -> None:
        backend = get_attn_backend().resolve(batch.forward_mode)
        if not isinstance(backend, AttnjitBackend):
            for_other_backends(batch, input_ids, mask_dtype)
        elif (ranges := _ranges(batch)) is not None:
            step = backend.forward_metadata
            step.image_ranges = ranges.to(input_ids.device, non_blocking=True)
            step.images_need_window = not is_gemma_3
            step.can_skip_pages = False  # So a model needs only one more kind of kernel for images.

    model.prepare_attn_masks = prepare


def _ranges(batch: Any) -> torch.Tensor | None:
    """The images that each sequence's new tokens belong to."""
    found = []
    for inputs, first, count in zip(
        batch.mm_inputs, batch.extend_prefix_lens_cpu, batch.extend_seq_lens_cpu, strict=True
    ):
        end = first + count
        images = [item for item in inputs.mm_items if item.is_image()] if inputs else []
        spans = [(a, z + 1) for image in images for a, z in image.offsets if a < end and z >= first]
        if any(stop > end for _, stop in spans):
            _warn_of_cut_image()
        found.append(spans)
    most = max(map(len, found))
    padded = [spans + [(0, 0)] * (most - len(spans)) for spans in found]
    return torch.tensor(padded, dtype=torch.int32) if most else None


@functools.cache
def _warn_of_cut_image() -> None:
    logging.getLogger(__name__).warning(
        "A chunk of a prompt ends inside an image, whose first tokens cannot see its last ones: "
        "pass --chunked-prefill-size -1."
    )
