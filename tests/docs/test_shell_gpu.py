"""The shell examples that run kernels."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from pages import blocks, needs_gpu


def test_shell_blocks_succeed(cli, new_reader, build):
    if not cli("doctor", "--json").json["can_run"]:
        pytest.skip("no GPU")

    def follow(block):
        reader = new_reader()
        (reader.folder / "tuning.json").unlink()
        call = "--dtype fp16 --head-dim 64 --heads 4 --q-len 1 --kv-len 3000"
        reader.serve_with(build / "attnjit", "run", *call.split())
        for words in block.commands():
            reader.enter(words, instant=False)

    # They compile side by side.
    chosen = [block for block in blocks("sh") if any(map(needs_gpu, block.commands()))]
    with ThreadPoolExecutor(len(chosen)) as pool:
        jobs = {block.place: pool.submit(follow, block) for block in chosen}
    failures = [f"{place}: {job.exception()}" for place, job in jobs.items() if job.exception()]
    assert not failures, "\n".join(failures)
