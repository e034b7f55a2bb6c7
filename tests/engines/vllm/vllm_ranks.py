"""vLLM's group for decode context parallelism, with a thread for each rank on one device."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import torch
from device import DEVICE, EMULATED
from vllm.distributed import parallel_state
from vllm.v1.attention.ops import dcp
from vllm_layers import Runner


def _weigh_shard(out, lses, rank, *_, **__):
    """In place of a Triton kernel."""
    lse = lses.logsumexp(0)
    return (out * (lses[rank] - lse).exp()[..., None]).nan_to_num().to(out.dtype), lse


class Ranks(contextlib.ExitStack):
    def __init__(self, config, count):
        super().__init__()
        self.world_size, self._parts = count, [None] * count
        self._own, self._turn = threading.local(), threading.Lock()
        self._meeting = threading.Barrier(count)
        config.parallel_config.decode_context_parallel_size = count
        self.enter_context(mock.patch.object(parallel_state, "_DCP", self))
        if EMULATED:
            self.enter_context(mock.patch.object(dcp, "correct_attn_out", _weigh_shard))

    @property
    def rank_in_group(self):
        return getattr(self._own, "rank", 0)

    def run(self, function):
        """One rank runs at a time, since vLLM keeps its state in globals."""

        def as_rank(rank):
            self._own.rank = rank
            try:
                with self._turn, torch.device(DEVICE):
                    return function(rank)
            except BaseException:
                self._meeting.abort()
                raise

        with ThreadPoolExecutor(self.world_size) as pool:
            return list(pool.map(as_rank, range(self.world_size)))

    def sharded(self, runner):
        """Makes the runner keep only this rank's keys, and call its layer with no global state."""
        rank, layer = self.rank_in_group, runner.layer

        def slots(request, keys):
            own = Runner.slots(runner, request, keys // self.world_size)
            return own.where(keys % self.world_size == rank, -1)

        def run(step, q, k, v):
            layer.impl.do_kv_cache_update(layer, k, v, layer.kv_cache, step.slot_mapping)
            metadata = runner.builder.build(0, step)
            return layer.impl.forward(layer, q, k, v, layer.kv_cache, metadata, torch.empty_like(q))

        runner.slots, runner.run = slots, run
        return runner

    def all_gather(self, tensor, dim):
        return torch.cat(self._exchange(tensor), dim)

    def reduce_scatter(self, tensor, dim):
        return sum(self._exchange(tensor)).chunk(self.world_size, dim)[self.rank_in_group]

    def _exchange(self, tensor):
        self._parts[self.rank_in_group] = tensor
        self._turn.release()
        try:
            self._meeting.wait()
            parts = list(self._parts)
            self._meeting.wait()
        finally:
            self._turn.acquire()
        return parts
