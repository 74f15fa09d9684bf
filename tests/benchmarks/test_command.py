import pytest
from click.testing import CliRunner

from benchmarks.reproduce.__main__ import run_experiments
from benchmarks.reproduce.experiments import overhead, throughput


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("max_ratio", "exit_code", "expected_text"), [(1.1, 0, "Target met"), (0.5, 1, "Target MISSED")]
)
def test_exit_code_follows_the_target(tmp_path, monkeypatch, max_ratio, exit_code, expected_text):
    monkeypatch.setattr(overhead, "_DEPLOYMENTS", [("asia", 1)])
    monkeypatch.setattr(overhead, "_FLUSH_SIZES", [10])
    monkeypatch.setattr(overhead, "MAX_RATIO", max_ratio)
    result = CliRunner().invoke(run_experiments, ["overhead", "--output-directory", "results"])
    assert result.exit_code == exit_code
    assert expected_text in (tmp_path / "results" / "overhead.md").read_text()


def test_throughput_runs_site_processes(monkeypatch):
    monkeypatch.setattr(throughput, "_SITE_COUNTS", [2])
    monkeypatch.setattr(throughput, "_EVENT_COUNTS_BY_FLUSH_SIZE", {100: 1000})
    monkeypatch.setattr(throughput, "_ALLOCATIONS", ["tight"])
    result = CliRunner().invoke(run_experiments, ["throughput"])
    assert result.exit_code == 0
    assert "| 100 | 1K | 2 | " in result.stdout
