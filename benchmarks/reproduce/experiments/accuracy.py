"""The failure rate, the bias and the error quantiles of `tight`, over many seeds."""

from benchmarks.reproduce.accuracy_trials import PATTERNS, WORST_CASE, measure_accuracy
from benchmarks.reproduce.report import Report, format_event_count
from streambn.counters.allocations import DEFAULT_DELTA

_TRIAL_COUNTS = {"asia": 300, WORST_CASE: 300, "alarm": 100}
_WORST_CASE_PATTERNS = ("uniform", "swapped")
_EVENT_COUNTS = (1_000, 3_000, 10_000, 30_000)


def report_accuracy(report: Report) -> None:
    failure_rates = []
    rows: list[list[str | int]] = []
    for name, trial_count in _TRIAL_COUNTS.items():
        for pattern in _WORST_CASE_PATTERNS if name == WORST_CASE else PATTERNS:
            summaries = measure_accuracy(name, pattern, _EVENT_COUNTS, trial_count)
            failure_count = max(summary.worst_query_failure_count for summary in summaries)
            failure_rates.append(failure_count / trial_count)
            last = summaries[-1]
            errors = (
                last.median_error,
                last.percentile_99_error,
                last.worst_query_rms_error,
                max(summary.max_error for summary in summaries),
            )
            label = f"{name.upper()}, {trial_count} seeds, {last.query_count} queries"
            bias = f"{last.bias:+.4f} ± {last.bias_standard_error:.4f}"
            rows.append([label, pattern, bias, *(f"{error:.3f}" for error in errors), failure_count])
    report.add_table(
        f"Log error at {format_event_count(_EVENT_COUNTS[-1])} events. The last two columns cover all lengths",
        ["Network", "Stream", "Bias", "Median", "99th percentile", "RMS of the worst query", "Largest", "Failures"],
        rows,
    )
    report.check_target(
        f"no query fails more often than delta = {DEFAULT_DELTA} (highest rate: {max(failure_rates):.4f})",
        is_met=max(failure_rates) <= DEFAULT_DELTA,
    )
