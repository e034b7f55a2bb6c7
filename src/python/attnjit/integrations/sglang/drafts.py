"""The backends of a draft model, which takes several steps of decode from one plan."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import torch
from sglang.srt.speculative.draft_utils import DraftBackendFactory
from sglang.srt.speculative.eagle_utils import draft_step_writes

from attnjit.integrations.sglang import NAME
from attnjit.integrations.sglang.backend import AttnjitBackend
from attnjit.integrations.sglang.mla import is_sparse
from attnjit.integrations.sglang.steps import Step, StepBuffers, most_keys, window_pool_of


@functools.cache
def offer_backends() -> None:
    """SGLang has no registry for these, so ours joins the table that its factory chooses from."""
    create = DraftBackendFactory._create_backend

    def create_or_ours(
        factory: Any, field: str, makers: Any, refusal: str, stamps_children: bool = False
    ) -> Any:
        def ours() -> tuple[str, Any]:
            runner = factory.draft_model_runner
            if is_sparse(runner):
                return NAME, _sparse_backend(factory, is_multi_step=stamps_children)
            if stamps_children:
                return NAME, MultiStepBackend(runner, factory.topk, factory.speculative_num_steps)
            return NAME, AttnjitBackend(runner)

        return create(factory, field, {**makers, NAME: ours}, refusal, stamps_children)

    DraftBackendFactory._create_backend = create_or_ours


def _sparse_backend(factory: Any, is_multi_step: bool) -> Any:
    from attnjit.integrations.sglang.sparse import SparseBackend, SparseMultiStepBackend

    runner = factory.draft_model_runner
    options = {"seed_dsa_topk_from_draft_extend": factory.seed_dsa_topk_from_draft_extend}
    if is_multi_step:
        return SparseMultiStepBackend(
            runner, factory.topk, factory.speculative_num_steps, **options
        )
    return SparseBackend(runner, **options)


class MultiStepBackend:
    """Each of a request's `branches` is a sequence, which gains a key at every step."""

    needs_cpu_seq_lens = False

    def __init__(self, runner: Any, branches: int, steps: int) -> None:
        # The last step only samples.
        self.attn_backends = [AttnjitBackend(runner) for _ in range(steps - 1)]
        self.runner_ids = runner.runner_ids
        self.token_to_kv_pool = runner.token_to_kv_pool
        self._runner, self._branches, self._steps = runner, branches, steps
        self._room = branches * steps  # The slots that follow a request's keys, branch by branch.

        device = runner.req_to_token_pool.req_to_token.device
        self._step_numbers = torch.arange(steps, device=device)
        self._branch_slots = torch.arange(self._room, device=device).view(branches, steps)
        self._key_changes = (self._step_numbers[:, None] + 1 - self._room).int()

    def init_cuda_graph_state(self, max_bs: int, _max_num_tokens: int) -> None:
        self._graph_buffers = self._new_buffers(max_bs, None)

    def init_forward_metadata(self, batch: Any) -> None:
        buffers = self._new_buffers(batch.batch_size, most_keys(batch, self._room))
        self._begin_steps(batch, *buffers, in_capture=False)

    def init_forward_metadata_out_graph(self, batch: Any, in_capture: bool = False) -> None:
        self._begin_steps(batch, *self._graph_buffers, in_capture=in_capture)

    def init_forward_metadata_in_graph(self, _batch: Any) -> None:
        """All is ready before a replay."""

    def _new_buffers(
        self, requests: int, max_k: int | None
    ) -> tuple[StepBuffers, torch.Tensor, torch.Tensor]:
        sequences = requests * self._branches
        shape = self._steps, sequences
        key_counts = self._key_changes.new_empty(shape)
        window_slots = self._step_numbers.new_empty(shape)
        return StepBuffers(self._runner, sequences, 0, max_k), key_counts, window_slots

    def _begin_steps(
        self,
        batch: Any,
        buffers: StepBuffers,
        key_counts: torch.Tensor,
        window_slots: torch.Tensor,
        *,
        in_capture: bool,
    ) -> None:
        requests = batch.req_pool_indices[: batch.batch_size]
        lengths = batch.seq_lens[: batch.batch_size]
        if self._branches > 1:
            requests = requests.repeat_interleave(self._branches)
            lengths = lengths.repeat_interleave(self._branches)
        shared = buffers.uniform(requests, lengths, 1, self._room)
        if self._branches > 1:
            self._keep_own_branch(shared, lengths)
        key_counts, window_slots = key_counts[:, : len(lengths)], window_slots[:, : len(lengths)]
        key_counts.copy_(shared.key_counts + self._key_changes)

        pool = window_pool_of(self._runner)
        for number, backend in enumerate(self.attn_backends):
            step = dataclasses.replace(shared, key_counts=key_counts[number])
            if pool is not None:
                step.window_slots = {pool: window_slots[number].zero_()}
                if not in_capture:
                    slots = self._written_at(number, batch, pool)
                    window_slots[number, : len(slots)] = slots
            backend.forward_metadata = step

    def _keep_own_branch(self, step: Step, lengths: torch.Tensor) -> None:
        """Moves a branch's slots to just after its prefix, which pages of 1 allow."""
        ends = lengths.long().view(-1, self._branches, 1)
        last = step.table.shape[1] - 1
        sources = (ends + self._branch_slots).flatten(0, 1).clamp_(max=last)
        places = (ends + self._step_numbers).flatten(0, 1).clamp_(max=last)
        for table in (step.table, step.window_table):
            if table is not None:
                table.scatter_(1, places, table.gather(1, sources))

    def _written_at(self, number: int, batch: Any, pool: str) -> Any:
        with draft_step_writes(
            batch, number, topk=self._branches, num_steps=self._steps, enabled=True
        ):
            return self.runner_ids.write_ids(batch, pool)
