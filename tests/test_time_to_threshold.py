"""The rules of scripts/bench/time_to_threshold, without the baseline libraries."""

import importlib
import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parent.parent
BENCHMARK = ROOT / "scripts" / "bench" / "time_to_threshold"
TIMES_S = {"noisy": [30, 65, 65], "stable": [70, 35, 40], "slow": [45] * 3, "failing": [999] * 3}


@pytest.fixture
def import_module(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARK)
    return importlib.import_module


@pytest.fixture
def mock_benchmark(import_module, monkeypatch):
    """A benchmark whose runs take TIMES_S. `launches` lists the variant and seed of each."""
    benchmark_class = runpy.run_path(str(BENCHMARK / "__main__.py"))["Benchmark"]
    summary, launches, json_path = import_module("summary"), [], Path("results.json")

    def launch_run(name, variant, task, seed, limit_s, interval_s):
        launches.append((variant, seed))
        time_s = TIMES_S[variant][seed]
        curve = [{"seconds": time_s, "steps": 0, "score": 3000 * min(1, limit_s / time_s)}]
        return summary.RunResult(name, variant, task, seed, limit_s, time_s <= limit_s, 1, curve)

    def measure(limit_s=120, variants=()):
        launches.clear()
        results = summary.load_results(json_path) if json_path.exists() else []
        benchmark = benchmark_class([0, 1, 2], json_path, results, warmup_s=0)
        return benchmark.measure_library("SBX SAC", "Hopper-v5", limit_s, variants)

    monkeypatch.setitem(benchmark_class.measure_library.__globals__, "launch_run", launch_run)
    monkeypatch.setitem(import_module("baselines").LIBRARIES, "SBX SAC", lambda task: TIMES_S)
    return SimpleNamespace(measure=measure, launches=launches, json_path=json_path)


def test_time_runs_from_launch_to_second_consecutive_pass_excluding_evaluations(
    import_module, monkeypatch
):
    module, clock = import_module("evaluator"), SimpleNamespace(now=103)
    scores = iter([3000, 2999, 3000, 3500])

    def evaluate_policy(self, policy):
        clock.now += 60
        return next(scores)

    monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: clock.now))
    monkeypatch.setattr(module.Evaluator, "_evaluate_policy", evaluate_policy)
    evaluator = module.Evaluator("Hopper-v5", 100, 99, 5, Path("result.json"))
    while not evaluator.on_step(0, lambda: None):
        clock.now += 1
    result = json.loads(evaluator.result_path.read_text())
    assert result["reached_threshold"] and result["startup_s"] == 3
    assert [point["seconds"] for point in result["curve"]] == [5, 10, 15, 20]


def test_speedup_uses_fastest_baseline_median_and_is_bounded_by_time_limit(import_module):
    summary = import_module("summary")

    def make_runs(task, name, *times):
        return [
            summary.RunResult(name, "", task, 0, 80, bool(time), 1, [{"seconds": time}], True)
            for time in times
        ]

    runs = (
        make_runs("A", "rlrobot", 15, 20, None)
        + make_runs("A", "SBX SAC", 10, 60, 70)
        + make_runs("A", "SB3 PPO", 45, 45, None)
        + make_runs("B", "rlrobot", 20, 20, 20)
        + make_runs("B", "SBX SAC", 30, None, None)
        + make_runs("B", "SB3 PPO", None, None)
    )
    text = summary.format_table(runs, "rlrobot")
    assert "| SBX SAC | 10 / 60 / 70 | 30 / over 80 / over 80 |" in text
    assert "| 2.2x | over 4x |" in text and text.endswith("3.00x")
    runs = make_runs("A", "rlrobot PPO", 32, 32, 32) + make_runs("A", "SB3 PPO", None, None)
    assert "| over 2.5x |" in summary.format_table(runs, "rlrobot PPO")


def test_stored_results_give_documented_speedups(import_module):
    summary = import_module("summary")
    runs = summary.load_results(ROOT / "docs" / "images" / "time_to_threshold.json")
    assert summary.format_table(runs, "rlrobot").endswith("Geometric mean: 2.92x")


def test_best_variant_is_selected_by_median_not_first_seed(mock_benchmark):
    best = mock_benchmark.measure()
    assert [run.format_seconds() for run in best] == ["over 65", "35", "40"]
    stored = json.loads(mock_benchmark.json_path.read_text())
    assert [run["variant"] for run in stored if run["is_best_variant"]] == ["stable"] * 3
    assert [run["variant"] for run in stored][6:] == ["slow", "slow", "failing"]


def test_resume_launches_only_missing_runs(mock_benchmark):
    expected = mock_benchmark.measure()
    all_launches, path = list(mock_benchmark.launches), mock_benchmark.json_path
    path.write_text(json.dumps(json.loads(path.read_text())[:4]))
    assert mock_benchmark.measure() == expected
    assert mock_benchmark.launches == all_launches[4:]


def test_resume_with_higher_limit_repeats_only_timeouts(mock_benchmark):
    mock_benchmark.measure(50, ["noisy"])
    best = mock_benchmark.measure(70, ["noisy"])
    assert mock_benchmark.launches == [("noisy", 1), ("noisy", 2)]
    assert [run.seconds for run in best] == TIMES_S["noisy"]


def test_variant_filter_keeps_faster_stored_variant(mock_benchmark):
    mock_benchmark.measure(variants=["stable"])
    assert mock_benchmark.measure(variants=["noisy"])[0].variant == "stable"
    assert {variant for variant, _ in mock_benchmark.launches} == {"noisy"}
