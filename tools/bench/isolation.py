"""Runs jobs in another process, and starts it again when one of their parts brings it down.

After a fault in a kernel or a failed capture, nothing else can use CUDA in that process.
"""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable, Hashable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any

# Takes a job, the parts to leave out with the reasons, and a function to tell which part is next.
Work = Callable[[Any, dict[Any, str], Callable[[Hashable], None]], Any]


def _serve(work: Work, jobs: list[tuple[Any, dict[Any, str]]], pipe: Connection) -> None:
    for job, barred in jobs:
        pipe.send((True, work(job, barred, lambda part: pipe.send((False, part)))))


def isolated(work: Work, jobs: Sequence[Any]) -> Iterator[Any]:
    """Each job's result. A part that ends the process is left out of that job.

    At its second time it is left out of all the rest too, since a start takes many seconds.
    """
    context = multiprocessing.get_context("spawn")
    queue: list[tuple[Any, dict[Any, str]]] = [(job, {}) for job in jobs]
    offenders = set()
    done = 0
    while done < len(jobs):
        reader, writer = context.Pipe(duplex=False)
        process = context.Process(target=_serve, args=(work, queue[done:], writer))
        process.start()
        writer.close()
        part = None
        try:
            while done < len(jobs):
                is_result, value = reader.recv()
                part = None if is_result else value
                if is_result:
                    done += 1
                    yield value
        except EOFError:
            process.join()
            ending = f"ended its process with status {process.exitcode}"
            if part is None:
                raise SystemExit(f"the benchmark {ending}") from None
            queue[done][1][part] = f"it {ending}"
            if part in offenders:
                for _, barred in queue[done + 1 :]:
                    barred[part] = "it ended its process twice, and was not tried again"
            offenders.add(part)
        finally:
            process.kill()  # It has nothing more to say, and unloading CUDA takes seconds.
            process.join()
            reader.close()
