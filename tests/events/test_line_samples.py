import random

import pytest

from streambn.tables.tracking.line_samples import SampleMatcher, extend_sample


def draw_lines(rng, line_count, value_count):
    return [b"%d\n" % rng.randrange(value_count) for _ in range(line_count)]


def is_found(counted_lines, lines):
    text = b"".join(lines)
    chunks = (text[start : start + 100] for start in range(0, len(text), 100))
    return SampleMatcher(extend_sample(b"", b"".join(counted_lines))).is_found_in(chunks)


@pytest.mark.parametrize(("line_count", "value_count"), [(10, 10**9), (40, 4), (2000, 2), (2000, 10**9)])
@pytest.mark.parametrize("replacement", [[], [b"edited\n"], [b"two\n", b"lines\n"]])
def test_edit_of_one_line_is_found(line_count, value_count, replacement):
    lines = draw_lines(random.Random(1), line_count, value_count)
    for index in (0, 1, line_count // 2, line_count - 1):
        assert is_found(lines, lines[:index] + replacement + lines[index + 1 :])


def test_either_end_or_scattered_lines_are_enough():
    lines = draw_lines(random.Random(1), 2000, 10**9)
    assert is_found(lines, lines[1:30])
    assert is_found(lines, draw_lines(random.Random(2), 500, 10**9) + lines[-30:])
    assert is_found(lines, [line if index % 4 else b"edited\n" for index, line in enumerate(lines)])


@pytest.mark.parametrize("line_count", [1, 3, 10, 40, 300])
@pytest.mark.parametrize("value_count", [1, 2, 4, 24, 10**9])
def test_independent_lines_are_not_found(line_count, value_count):
    rng = random.Random(1)
    assert not any(is_found(*(draw_lines(rng, line_count, value_count) for _ in range(2))) for _ in range(20))


@pytest.mark.parametrize("period", [2, 7, 24])
def test_periodic_lines_are_not_found(period):
    lines = [b"%d\n" % (index % period) for index in range(1000)]
    assert not is_found(lines, lines[1:])


def test_sample_size_is_bounded():
    sample = b""
    for _ in range(5):
        sample = extend_sample(sample, b"line\n" * 1000)
    assert len(sample) == 192


def test_equal_bursts_are_not_found():
    lines = [b"a\n"] * 9 + [b"b\n"] * 10 + [b"c\n"] * 11
    assert not is_found(lines, lines[1:])
