"""Bins with round edges: of about equal frequency in the bulk of a column, and of growing width in its tails."""

import math
from bisect import insort
from itertools import pairwise

import numpy as np

from streambn.networks.network import FloatArray, IntArray

# A bin's size may differ from its share of the rows by this fraction, in exchange for a rounder edge.
_SIZE_TOLERANCE = 0.25
_MAX_SIGNIFICANT_DIGITS = 15
# The fences' distances from the median, in units of that side's median distance. In a symmetric column, the first three
# are about 1.5, 4 and 16 interquartile ranges beyond the quartile.
_FENCE_DISTANCES = (4, 9, 32, 256, 4096)
# A fence may move by this fraction of its distance, and an outer edge by this fraction of its bin's width.
_FENCE_TOLERANCE = 0.2
# Differences of numbers up to this magnitude, and their multiples by `_FENCE_DISTANCES`, are finite.
_MAX_MAGNITUDE = 1e300


def compute_edges(numbers: FloatArray, counts: IntArray, bin_count: int) -> list[float]:
    """Return at most `bin_count` - 1 edges for distinct, ascending, finite `numbers`. No bin is empty.

    Each bin gets an equal share of the rows that remain, so a very frequent number does not use up several bins.

    >>> compute_edges(np.arange(3.0, 1003), np.ones(1000, dtype=int), 4)
    [300.0, 500.0, 800.0]
    """
    lower_counts = np.cumsum(counts) - counts
    total_count = int(counts.sum())
    edges: list[float] = []
    start = 0
    while len(edges) < bin_count - 1 and start < len(numbers) - 1:
        sizes = lower_counts[start + 1 :] - lower_counts[start]
        deviations = np.abs(sizes / (total_count - lower_counts[start]) * (bin_count - len(edges)) - 1)
        # These are the indices of the numbers that could start the next bin.
        candidates = start + 1 + np.flatnonzero(deviations <= max(_SIZE_TOLERANCE, deviations.min()))
        best_number = numbers.item(start + 1 + deviations.argmin())
        edges.append(_find_round_number(numbers.item(candidates[0] - 1), best_number, numbers.item(candidates[-1])))
        start = int(np.searchsorted(numbers, edges[-1]))
    return edges


def add_fences(edges: list[float], numbers: FloatArray, counts: IntArray) -> list[float]:
    """Return `edges` with fences in the tails, and with two outer edges that enclose the distinct, ascending `numbers`.

    Every number is then in a bin of finite width, and the two unbounded bins are empty.

    >>> add_fences([5.0], np.array([*range(10), 70.0]), np.array([100] * 10 + [1]))
    [0.0, 5.0, 15.0, 30.0, 75.0]
    """
    is_moderate = np.abs(numbers) < _MAX_MAGNITUDE
    numbers, counts = numbers[is_moderate], counts[is_moderate]
    if len(numbers) < 2:
        return edges
    minimum, maximum, median = numbers.item(0), numbers.item(-1), _find_median(numbers, counts)
    all_edges = list(edges)
    for is_in_tail in (numbers < median, numbers > median):
        unit = _find_median(numbers[is_in_tail], counts[is_in_tail]) - median if is_in_tail.any() else 0
        for distance in _FENCE_DISTANCES:
            fence, tolerance = median + distance * unit, abs(distance * unit) * _FENCE_TOLERANCE
            if minimum < fence < maximum and tolerance and all(abs(edge - fence) > tolerance for edge in all_edges):
                lower, upper = max(fence - tolerance, minimum), min(fence + tolerance, maximum)
                insort(all_edges, _find_round_number(lower, fence, upper))
    # Adjacent empty bins are merged.
    is_occupied = np.diff(np.searchsorted(numbers, [-np.inf, *all_edges, np.inf])) > 0
    all_edges = [edge for index, edge in enumerate(all_edges) if is_occupied[index : index + 2].any()]
    # The margins are at least the column's resolution, so that the edges of an integer column are integers.
    resolution = np.diff(numbers).min().item()
    lower_margin = max(resolution, _FENCE_TOLERANCE * (min([*all_edges, maximum]) - minimum))
    upper_margin = max(resolution, _FENCE_TOLERANCE * (maximum - max([*all_edges, minimum])))
    upper_bound = max(maximum + upper_margin, math.nextafter(maximum, math.inf))
    lower_edge = _find_round_number(minimum - lower_margin, minimum, minimum)
    return sorted({lower_edge, *all_edges, _find_round_number(maximum, upper_bound, upper_bound)})


def format_intervals(edges: list[float]) -> list[str]:
    """Return state names that cover every finite number.

    >>> format_intervals([0.5, 20.0])
    ['(-inf,0.5)', '[0.5,20)', '[20,inf)']
    """
    bounds = ["(-inf", *(f"[{edge!r}".removesuffix(".0") for edge in edges), "[inf"]
    return [f"{lower},{upper[1:]})" for lower, upper in pairwise(bounds)]


def _find_median(numbers: FloatArray, counts: IntArray) -> float:
    return numbers.item(np.searchsorted(np.cumsum(counts), counts.sum() / 2))


def _find_round_number(lower: float, ideal: float, upper: float) -> float:
    """Return a number above `lower` and at most `upper`, with the fewest digits, and close to `ideal`."""
    if lower < 0 <= upper:
        return 0.0
    top_exponent = math.floor(math.log10(max(abs(lower), abs(upper))))
    for exponent in range(top_exponent, max(top_exponent - _MAX_SIGNIFICANT_DIGITS, -300), -1):
        for step in (5, 1):
            multiple = math.floor(ideal / float(f"{step}e{exponent}"))
            neighbours = [float(f"{(multiple + offset) * step}e{exponent}") for offset in (-1, 0, 1)]
            if numbers := [number for number in neighbours if lower < number <= upper]:
                return min(numbers, key=lambda number: abs(number - ideal))
    return ideal
