"""Samples of a file's counted lines, which tell an edited version of the file from a new file at its path.

A sample has one hash byte for each of the first and the last lines. Matching lines are weighed by their information in
bits, so that rows which repeat, or take few values, are no evidence.
"""

import io
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import Match, SequenceMatcher
from functools import cached_property
from itertools import islice

from xxhash import xxh3_64_intdigest

_HEAD_LINE_COUNT = 64
_TAIL_LINE_COUNT = 128
# A chunk adds its last lines: this many, or those in its last `_CHUNK_TAIL_SIZE` bytes if they are more.
_CHUNK_TAIL_LINE_COUNT = 12
_CHUNK_TAIL_SIZE = 512

_MAX_LINE_BITS = 7
_REPEATED_RUN_BITS = 16
# Evidence from a run anywhere in a file must outweigh the number of offsets at which it could occur.
_MIN_RUN_BITS = 64
_MIN_ALIGNED_BITS = 24
_SKIPPED_LINE_BITS = 2


def _hash_lines(lines: Iterable[bytes]) -> bytes:
    return bytes([xxh3_64_intdigest(line) & 0xFF for line in lines])


def extend_sample(sample: bytes, records: bytes) -> bytes:
    """Return the sample of a file after `records` have been counted too."""
    stream = io.BytesIO(records)
    if len(sample) < _HEAD_LINE_COUNT:
        sample += _hash_lines(islice(stream, _HEAD_LINE_COUNT - len(sample)))
    start = records.rfind(b"\n", 0, max(0, len(records) - _CHUNK_TAIL_SIZE))
    for _ in range(_CHUNK_TAIL_LINE_COUNT - records.count(b"\n", start + 1)):
        start = records.rfind(b"\n", 0, max(0, start))
    stream.seek(max(stream.tell(), start + 1))
    tail = sample[_HEAD_LINE_COUNT:] + _hash_lines(stream.readlines()[-_TAIL_LINE_COUNT:])
    return sample[:_HEAD_LINE_COUNT] + tail[-_TAIL_LINE_COUNT:]


def _iterate_line_hashes(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the hashes of each chunk's complete lines. A line that spans more than two chunks gets a wrong hash."""
    partial_line = b""
    for chunk in chunks:
        end = chunk.rfind(b"\n") + 1
        if end:
            yield _hash_lines(io.BytesIO(partial_line + chunk[:end]))
        partial_line = chunk[end:]


class SampleMatcher:
    """Searches other content for the lines of `sample`."""

    def __init__(self, sample: bytes) -> None:
        self._sample = sample

    @property
    def is_distinctive(self) -> bool:
        """Whether the lines are too varied to recur by chance."""
        return sum(self._line_bits) >= _MIN_ALIGNED_BITS

    def is_found_in(self, chunks: Iterable[bytes]) -> bool:
        """Return whether the text has a long run of the lines anywhere, or starts with most of the first ones."""
        runs, start = [], 0
        while end := _find_run_end(self._line_bits, start, _MIN_RUN_BITS):
            runs.append(self._sample[start:end])
            start = end
        first_hashes = hashes = b""
        for chunk_hashes in _iterate_line_hashes(chunks):
            first_hashes = (first_hashes + chunk_hashes)[: 2 * len(self._sample)]
            hashes = hashes[-len(self._sample) :] + chunk_hashes
            if any(run in hashes for run in runs):
                return True
        return self._is_aligned_with(first_hashes)

    def may_start_with(self, records: bytes) -> bool:
        """Return whether the complete lines of `records` are the first lines, with at most one of several edited."""
        hashes = b"".join(_iterate_line_hashes([records]))[:_HEAD_LINE_COUNT]
        match_count = sum(block.size for block in _align_hashes(self._sample[: len(hashes) + 1], hashes))
        return match_count >= len(hashes) - (len(hashes) > 1)

    def _is_aligned_with(self, hashes: bytes) -> bool:
        bits, match_count, sample_end, hashes_end = 0.0, 0, 0, 0
        for sample_start, hashes_start, size in _align_hashes(self._sample, hashes):
            # Each skipped line gave the block another opportunity to match by chance.
            skipped_count = sample_start - sample_end + hashes_start - hashes_end
            gap_bits = _SKIPPED_LINE_BITS * (skipped_count + 1) if skipped_count else 0
            sample_end, hashes_end = sample_start + size, hashes_start + size
            bits += sum(self._line_bits[sample_start:sample_end]) - gap_bits
            match_count += size
            if bits >= _MIN_ALIGNED_BITS and 2 * match_count > min(len(self._sample), _HEAD_LINE_COUNT):
                return True
        return False

    @cached_property
    def _line_bits(self) -> list[float]:
        """The information of each line, from its frequency. It is zero in a run that the sample itself repeats."""
        sample = self._sample
        counts = Counter(sample)
        frequency_bits = [min(_MAX_LINE_BITS, math.log2(len(sample) / (counts[line] - 0.5))) for line in sample]
        # In bursts of equal lines, a line is more probable after itself than its frequency suggests.
        repeat_indices = [index for index in range(1, len(sample)) if sample[index] == sample[index - 1]]
        for index in repeat_indices:
            frequency_bits[index] = min(frequency_bits[index], math.log2(len(sample) / len(repeat_indices)))
        line_bits = frequency_bits.copy()
        for start in range(len(sample)):
            end = _find_run_end(frequency_bits, start, _REPEATED_RUN_BITS)
            if end and sample.find(sample[start:end]) != sample.rfind(sample[start:end]):
                line_bits[start:end] = [0] * (end - start)
        return line_bits


def _align_hashes(sample: bytes, hashes: bytes) -> list[Match]:
    return SequenceMatcher(None, sample, hashes, autojunk=False).get_matching_blocks()[:-1]


def _find_run_end(line_bits: list[float], start: int, min_bits: float) -> int | None:
    """Return the end of the shortest run from `start` that has `min_bits`."""
    bits = 0.0
    for index in range(start, len(line_bits)):
        bits += line_bits[index]
        if bits >= min_bits:
            return index + 1
    return None
