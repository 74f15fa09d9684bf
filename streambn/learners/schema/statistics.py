"""Summaries of a column that merge across workers to the same result, however the rows are split."""

import math
from collections.abc import Iterable

import numpy as np
import xxhash
from numpy.typing import NDArray

from streambn.networks.network import FloatArray, IntArray

# With at most this many rows, the sums of the halves of the mantissas are exact in a float.
MAX_ROW_COUNT = 2**26

_REGISTER_BITS = 6
_REGISTER_COUNT = 2**_REGISTER_BITS
_HYPERLOGLOG_BIAS = 0.709


def compute_sum_terms(numbers: FloatArray, counts: IntArray) -> list[float]:
    """Return a few floats whose exact sum is that of `numbers * counts`. `math.fsum` merges them without order effects.

    >>> compute_sum_terms(np.array([1e20, 1.0]), np.array([2, 3]))
    [2e+20, 3.0]
    """
    mantissas, exponents = np.frexp(numbers)
    mantissas *= 2.0**26
    upper_halves = np.trunc(mantissas)
    lowest_exponent = int(exponents.min(initial=0))
    partial_sums: list[float] = []
    for halves in (upper_halves, mantissas - upper_halves):
        sums = np.bincount(exponents - lowest_exponent, halves * counts)
        partial_sums += np.ldexp(sums, np.arange(len(sums)) + lowest_exponent - 26).tolist()
    # The sums by exponent would single out extreme rows, so only the digits of the total are returned.
    terms = []
    while term := math.fsum(partial_sums):
        terms.append(term)
        partial_sums.append(-term)
    return terms


def sketch_numbers(numbers: FloatArray) -> bytes:
    """Return a HyperLogLog sketch of `numbers`, which are not NaN. It holds a few bits of the hashes of 64 of them."""
    hashes = (numbers + 0.0).view(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    # The finalizer of SplitMix64.
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        hashes ^= hashes >> np.uint64(shift)
        hashes *= np.uint64(multiplier)
    return _sketch_hashes(hashes ^ (hashes >> np.uint64(31)))


def sketch_texts(texts: Iterable[str]) -> bytes:
    hashes = [xxhash.xxh3_64_intdigest(text.encode(errors="replace")) for text in texts]
    return _sketch_hashes(np.array(hashes, np.uint64))


def estimate_distinct_count(sketches: Iterable[bytes]) -> float:
    """Return the number of distinct values in the union of `sketches`, with a standard error of 13%.

    >>> round(estimate_distinct_count([sketch_texts("abc"), sketch_texts("cd"), sketch_texts("")]))
    4
    """
    registers = np.zeros(_REGISTER_COUNT, np.uint8)
    for sketch in sketches:
        registers = np.maximum(
            registers, np.frombuffer(sketch.ljust(_REGISTER_COUNT, b"\0"), np.uint8, _REGISTER_COUNT)
        )
    estimate: float = _HYPERLOGLOG_BIAS * _REGISTER_COUNT**2 / math.fsum(0.5**registers)
    empty_count = _REGISTER_COUNT - int(np.count_nonzero(registers))
    if empty_count and estimate <= 2.5 * _REGISTER_COUNT:
        estimate = _REGISTER_COUNT * math.log(_REGISTER_COUNT / empty_count)
    return estimate


def _sketch_hashes(hashes: NDArray[np.uint64]) -> bytes:
    if not len(hashes):
        return b""
    registers = np.zeros(_REGISTER_COUNT, np.uint8)
    ranks = np.bitwise_count(hashes ^ (hashes - np.uint64(1)))
    np.maximum.at(registers, (hashes >> np.uint64(64 - _REGISTER_BITS)).view(np.int64), ranks)
    return registers.tobytes()
