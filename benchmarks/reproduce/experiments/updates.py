"""Updates at the paper's setting, beside the published figures."""

from benchmarks.reproduce import published
from benchmarks.reproduce.grid import EVENT_COUNTS, measure_dithered_grid
from benchmarks.reproduce.report import Panel, Report, format_event_count
from benchmarks.reproduce.update_counts import measure_dithered_updates
from streambn.counters.allocations import ALLOCATION_NAMES

MIN_RATIO = 3.0

_REPEATED_EVENT_COUNT = 50_000
_SEED_COUNT = 3


def report_updates(report: Report) -> None:
    rows: list[list[str | int]] = []
    panels: dict[str, Panel] = {}
    target_ratios = []
    for name, event_counts in EVENT_COUNTS.items():
        updates = {key: [result.updates for result in results] for key, results in measure_dithered_grid(name).items()}
        # Only `tight` is cheap enough to run at every length.
        updates["tight"] += [
            measure_dithered_updates(name, [count], ["tight"])["tight"][0].updates
            for count in published.EVENT_COUNTS[len(event_counts) :]
        ]
        fewest_updates = [published.find_fewest_updates(name, count) for count in published.EVENT_COUNTS]
        for index, count in enumerate(published.EVENT_COUNTS):
            ratio = fewest_updates[index] / updates["tight"][index]
            counts = [updates[key][index] if index < len(updates[key]) else "-" for key in ALLOCATION_NAMES]
            rows.append([name.upper(), format_event_count(count), *counts, fewest_updates[index], f"{ratio:.2f}"])
            target_ratios.append(ratio)
        panels[name.upper()] = {
            "streambn, exact": (event_counts, updates["exact"]),
            "best published (HYZ counter)": (published.EVENT_COUNTS, fewest_updates),
            "streambn, nonuniform": (event_counts, updates["nonuniform"]),
            "streambn, tight": (published.EVENT_COUNTS, updates["tight"]),
        }
    headings = ["Network", "Events", *(f"`{name}`" for name in ALLOCATION_NAMES), "Best published (HYZ)", "÷ `tight`"]
    report.add_table("Updates, up and down", headings, rows)
    report.save_plot(panels, "Events", "Updates, up and down")

    ratios_by_network = {name: _measure_seed_ratios(name) for name in EVENT_COUNTS}
    report.add_table(
        f"Best published ÷ `tight` at {format_event_count(_REPEATED_EVENT_COUNT)} events, {_SEED_COUNT} more seeds",
        ["Network", "Lowest", "Highest"],
        [[name.upper(), f"{min(ratios):.3f}", f"{max(ratios):.3f}"] for name, ratios in ratios_by_network.items()],
    )
    lowest_ratio = min(*target_ratios, *map(min, ratios_by_network.values()))
    report.check_target(
        f"at least {MIN_RATIO} times fewer updates than published (lowest: {lowest_ratio:.2f})",
        is_met=lowest_ratio >= MIN_RATIO,
    )


def _measure_seed_ratios(network_name: str) -> list[float]:
    return [
        published.find_fewest_updates(network_name, _REPEATED_EVENT_COUNT)
        / measure_dithered_updates(network_name, [_REPEATED_EVENT_COUNT], ["tight"], seed=seed)["tight"][0].updates
        for seed in range(1, _SEED_COUNT + 1)
    ]
