"""The command `python -m tests.faults`."""

import traceback
from collections import Counter

import click

from tests.faults.schedules import ScheduleError, run_schedule


@click.command()
@click.option("--seeds", "seed_count", type=click.IntRange(min=1), required=True, help="The number of schedules.")
@click.option("--start", "first_seed", type=click.IntRange(min=0), default=0, help="The first seed.")
@click.option("--migrations", "has_migrations", is_flag=True, help="Use random networks, and migrate them.")
def run_schedules(seed_count, first_seed, has_migrations):
    """Run random fault schedules over the production state machines, and stop at the first failure."""
    occurrence_counts, schedule_counts = Counter(), Counter()
    for seed in range(first_seed, first_seed + seed_count):
        try:
            statistics = +run_schedule(seed, has_migrations).statistics
        except ScheduleError as error:
            traceback.print_exception(error.__cause__)
            raise click.ClickException(str(error)) from None
        occurrence_counts.update(statistics)
        schedule_counts.update(statistics.keys())
    click.echo(f"{'occurrences':>12} {'schedules':>10}")
    for kind in sorted(occurrence_counts):
        click.echo(f"{occurrence_counts[kind]:12,} {schedule_counts[kind]:10,}  {kind}")
    click.echo(f"Seeds {first_seed} to {first_seed + seed_count - 1} passed.")


if __name__ == "__main__":
    run_schedules()
