"""The parts of tools/bench that need no GPU."""

import os
import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "tools/bench"))

import chart
import compare
import figures
import model_calls
from call_cases import AREAS, Call
from cases import SUITES, Case, Suite, select
from isolation import isolated
from results import FASTEST, OURS, Batches, Entry, Results, Row, TimedStep, summary, table_row

SMALL = Case("small", 2, 5, 9, 4, 2, 16, 8, causal=True)
LIBRARIES = [OURS, "cuDNN", "FlashInfer"]


def row(case, ours, *others):
    return Row("Prefill", case, "TFLOP/s", [Entry(OURS, "", ours, 0.0), *others])


def cudnn(rate, distance=0.001):
    return Entry("cuDNN", "", rate, distance)


@pytest.mark.parametrize(("causal", "window"), [(False, 0), (True, 0), (True, 1), (True, 7)])
def test_flops_count_the_scores_that_the_mask_leaves(causal, window):
    distances = [query + 4 - key for query in range(5) for key in range(9)]
    seen = sum(not causal or 0 <= distance < (window or 9) for distance in distances)
    assert replace(SMALL, causal=causal, window=window).flops == 2 * 4 * seen * 2 * (16 + 8)


def test_work_is_in_the_unit_of_its_suite():
    decode = replace(SMALL, q_len=1)
    assert Suite("", [decode]).work(decode) == 2 * 9 * 2 * (16 + 8) * 2 / 1e9
    assert Suite("", [SMALL], backward=True).work(SMALL) == 2.5 * SMALL.flops / 1e12


@pytest.mark.parametrize("suite", select(list(SUITES), []), ids=lambda suite: suite.name)
def test_cases_keep_to_what_the_peers_assume(suite):
    assert len({case.name for case in suite.cases}) == len(suite.cases)
    assert len({case.decode for case in suite.cases}) == 1
    for case in suite.cases:
        assert case.kv_len % (case.page or 1) == 0
        assert case.causal or not (case.window or case.alibi)
        assert not case.alibi or (case.heads.bit_count() == 1 and case.q_len == case.kv_len)
        assert not suite.name.startswith("Uneven") or case.kv_len % 2 == 1


def test_flags_pick_suites_and_cases():
    assert [suite.name for suite in compare.parse([]).suites] == ["Prefill"]
    suites = compare.parse(["--paged", "--variants", "--match", "alibi", "b16"]).suites
    assert [[case.name for case in suite.cases] for suite in suites] == [
        ["bloom-alibi"],
        ["page16-b16-4k"],
    ]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--match d64 alibi", "matches alibi"),
        ("--deterministic --backward --decode", "--backward alone"),
        ("--backward --scores rising", "rising"),
    ],
)
def test_an_argument_that_would_do_nothing_is_refused(words, complaint, capsys):
    with pytest.raises(SystemExit):
        compare.parse(words.split())
    assert complaint in capsys.readouterr().err.splitlines()[-1]


def test_a_library_counts_with_its_best_right_result():
    ways = [Entry("FlashInfer", "", *each) for each in ((400, 0.0), (300, 0.0), (900, 0.5))]
    raced = row("a", 600, cudnn(200), *ways)
    assert table_row(raced, LIBRARIES) == "| a | 600 | 200 | 400 | 1.50 |"
    assert raced.failed


def test_nan_differs_and_only_our_absence_fails():
    assert table_row(row("a", 6, cudnn(2, None)), LIBRARIES) == "| a | 6 | differs | - | - |"
    assert not row("a", 6, Entry("cuDNN", "", absent="no")).failed
    assert Row("", "a", "", [Entry(OURS, "", absent="no"), cudnn(2)]).failed


def test_the_summary_gives_means_worst_cases_and_reasons():
    absent = Entry("FlashInfer", "XQA", absent="no such head dim")
    rows = [
        row("a", 800, cudnn(100), Entry("FlashInfer", "XQA", 400, 0.0)),
        row("b", 100, cudnn(200), absent),
    ]
    assert summary(rows, LIBRARIES) == [
        "Over cuDNN: geometric mean 2.00, worst 0.50 (b), 2 cases",
        "Over FlashInfer: geometric mean 2.00, worst 2.00 (a), 1 cases",
        f"Over {FASTEST}: geometric mean 1.00, worst 0.50 (b), 2 cases",
        "FlashInfer (XQA) is absent: no such head dim [b]",
    ]


def test_results_come_back_from_their_file(tmp_path):
    results = Results("float16", "peaked", False, "card", {"torch": "2"}, [row("a", 6, cudnn(2))])
    results.save(tmp_path / "results.json")
    assert Results.load(tmp_path / "results.json") == results


def test_the_chart_counts_the_losses_and_mixes_no_cards(tmp_path):
    rows = [row("a", 800, cudnn(100)), row("b", 99, cudnn(100)), row("c", 1, cudnn(8)), row("d", 1)]
    for name in (*chart.PLAIN, "models"):
        Results("bfloat16", "normal", False, "one", rows=rows).save(tmp_path / f"{name}.json")
    with pytest.raises(ValueError, match=r"tools/dev figures .* batches$"):
        chart.read(tmp_path)

    steps = [TimedStep("Llama", "", seconds, 1) for seconds in (1, 4)]
    Batches("one", 0, steps).save(tmp_path / "batches.json")
    plain, batches, models = chart.read(tmp_path)[1]
    assert batches.headline() == "50%, worst 25%; 1 of 2 under half"
    assert (
        models.headline().replace("\N{MULTIPLICATION SIGN}", "") == "1.00, worst 0.12; 1 of 3 lost"
    )
    assert (plain.unraced, models.unraced) == (4, 1)

    Batches("other", 0, steps).save(tmp_path / "batches.json")
    with pytest.raises(ValueError, match="card"):
        chart.read(tmp_path)


def test_a_models_call_counts_only_beside_a_backend_that_agrees():
    efficient = Entry("memory-efficient", "", 1e5, 0.0)
    raced = row("a", 5e4, cudnn(1e4), efficient)
    assert model_calls.table_row(raced) == "| a | 20.0 | memory-efficient | 10.0 | 0.50 |"
    assert not model_calls.counts(row("a", 5e4))
    assert not model_calls.counts(row("a", 5e4, cudnn(1e4, 0.5), efficient))


def test_no_field_of_a_models_call_is_ignored():
    calls = [call for area in AREAS.values() for call in area]
    assert len({call.name for call in calls}) == len(calls)
    for call in calls:
        assert call.heads % call.group == 0
        assert not (call.bias and (call.padded or call.window or call.causal))
        assert call.q_len == call.kv_len or not (call.causal or call.window)
        is_square = (call.q_len, call.group, call.v_head_dim) == (call.kv_len, 1, None)
        assert is_square or call.layout != "fused"


def test_a_models_mask_joins_padding_window_and_causality():
    pytest.importorskip("torch")
    from call_inputs import make_mask

    mask = make_mask(Call("", 2, 4, 4, 1, 8, causal=True, padded=True, window=3), "cpu")
    rows = [["".join(map(str, keys)) for keys in sequence[0]] for sequence in mask.int().tolist()]
    assert rows == [["1000", "1100", "1110", "0111"], ["1000", "1100", "1100", "0100"]]


@pytest.mark.parametrize(("calls", "numbers"), [(1, [0]), (16, [15]), (33, [30, 31, 32])])
def test_a_shortened_graph_ends_on_the_inputs_of_the_whole_one(calls, numbers, monkeypatch):
    pytest.importorskip("torch")
    import measure_call

    monkeypatch.setattr(measure_call, "Contender", lambda call, count: [*map(call, range(count))])
    assert measure_call._last_calls(lambda number: number, calls, 16) == numbers


def test_figures_go_on_after_a_failure_and_resume(tmp_path, monkeypatch, capsys):
    lines = {
        "bad": f'echo [] >"$JSON"; test -e {tmp_path}/mended',
        "slow": f"test -e {tmp_path}/mended || sleep 60",
        "good": f'echo [] >"$JSON"; echo ran | tee -a {tmp_path}/runs',
    }
    monkeypatch.setattr(figures, "BENCHMARKS", lines)
    words = ["--folder", str(tmp_path / "out"), "--limit", "1"]
    with pytest.raises(SystemExit, match="unfinished: bad slow;"):
        figures.main(words)
    assert "slow ran out of time" in capsys.readouterr().out
    assert (tmp_path / "out/good.txt").read_text() == "ran\n"
    assert not (tmp_path / "out/bad.json").exists()

    (tmp_path / "mended").touch()
    figures.main([*words, "good", "bad"])
    files = {file.name for file in (tmp_path / "out").iterdir()}
    assert files == {"bad.json", "bad.txt", "good.json", "good.txt", "slow.unfinished.txt"}
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_figures_run_every_script_that_the_performance_page_names(root):
    named = set(re.findall(r"`(\w+\.py)", (root / "docs/performance.md").read_text()))
    scripts = {name for name in named if "__main__" in (figures.BENCH / name).read_text()}
    run = set(re.findall(r"\w+\.py", " ".join(figures.BENCHMARKS.values())))
    assert scripts - {"chart.py"} <= run <= {file.name for file in figures.BENCH.iterdir()}


def crash_at_two(job, barred, announce):
    if "fragile" not in barred:
        announce("fragile" if job else None)
        if job in (0, 2):
            os._exit(3)
    return job, list(barred)


def test_a_part_that_ends_the_process_loses_no_job():
    results = list(isolated(crash_at_two, [2, 1, 2, 1]))
    assert results == [(2, ["fragile"]), (1, []), (2, ["fragile"]), (1, ["fragile"])]
    with pytest.raises(SystemExit, match="status 3"):
        list(isolated(crash_at_two, [1, 0]))


def test_pages_hold_the_dense_keys_where_the_table_says():
    torch = pytest.importorskip("torch")
    from inputs import into_pages

    dense, table = torch.randn(2, 12, 2, 8), torch.tensor([[3, 0, 4], [1, 5, 2]])
    assert torch.equal(into_pages(dense, table)[table].flatten(1, 2), dense)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_rising_scores_outgrow_every_earlier_block(dtype):
    torch = pytest.importorskip("torch")
    from inputs import make_inputs

    torch.manual_seed(0)
    case = Case("", 1, 2, 32768, 1, 1, 256, 8, causal=False)
    q, k, _ = (t[0, :, 0] for t in make_inputs(case, getattr(torch, dtype), "rising", "cpu").qkv(0))
    scores = q.double() @ k.double().T / 16
    growth = scores.view(2, -1, 128).amax(2).diff().exp()
    assert growth[0].min() > 2**8
    assert growth[1].max() < 2**-8
