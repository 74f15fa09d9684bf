"""Edits of a counted file are refused, and new content at its path is not."""

import random
import shutil
import time

import pytest

from streambn.errors import SourceError
from streambn.tables.tracking import following
from tests.events.reference import HEADER, BackgroundReader, Store, append_text, draw_events, format_rows

EVENTS = draw_events(random.Random(1), 2000)
REFUSAL = r"seems to be edited.*rotated=.*replace="


@pytest.fixture
def store():
    return Store(is_tracking=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "e.csv"


def format_file(events):
    return HEADER + format_rows(events)


def wait_for_polls():
    time.sleep(5 * following.POLL_SECONDS)


def save_by_rename(path, text):
    path.with_name("temporary").write_text(text)
    path.with_name("temporary").rename(path)


def save_after_backup(path, text):
    path.rename(path.with_name("e.csv~"))
    save_in_steps(path, text)


def save_after_copy(path, text):
    shutil.copy(path, path.with_name("e-old.csv"))
    save_by_rename(path, text)


def save_in_steps(path, text):
    path.write_text("")
    for start, end in ((0, len(HEADER)), (len(HEADER), 25), (25, 120), (120, None)):
        wait_for_polls()
        append_text(path, text[start:end])


@pytest.mark.parametrize("event_count", [15, 1000])
@pytest.mark.parametrize("save_file", [save_by_rename, save_after_backup, save_after_copy, save_in_steps])
def test_edit_of_a_followed_file_is_refused(path, store, event_count, save_file):
    events = EVENTS[:event_count]
    path.write_text(format_file(events))
    with BackgroundReader(store, path, follow=True) as reader:
        reader.wait_for_events(event_count)
        save_file(path, format_file(events[:2] + events[3:]))
        with pytest.raises(SourceError, match=REFUSAL):
            reader.wait_for_events(event_count + 1)
    store.assert_counts(events)


@pytest.mark.parametrize("event_count", [15, 1000])
def test_edit_between_runs_is_refused_unless_rotated(path, store, event_count):
    events = EVENTS[:event_count]
    path.write_text(format_file(events))
    store.read_sources(path)
    path.write_text(format_file(events[1:]))
    with BackgroundReader(store, path, follow=True) as reader, pytest.raises(SourceError, match=REFUSAL):
        reader.wait_for_events(event_count + 1)
    with BackgroundReader(store, path, follow=True, rotated=True) as reader:
        reader.wait_for_events(2 * event_count - 1)
    store.assert_counts(events + events[1:])


@pytest.mark.parametrize("event_count", [15, 1000])
def test_save_that_only_appends_resumes(path, store, event_count):
    path.write_text(format_file(EVENTS[:event_count]))
    with BackgroundReader(store, path, follow=True) as reader:
        reader.wait_for_events(event_count)
        save_in_steps(path, format_file(EVENTS[: event_count + 1]))
        reader.wait_for_events(event_count + 1)
        wait_for_polls()
    store.assert_counts(EVENTS[: event_count + 1])


@pytest.mark.parametrize(
    ("old_events", "new_events"),
    [
        (EVENTS[:1000], EVENTS[1000:]),
        (EVENTS[:15], EVENTS[15:30]),
        (EVENTS[:15], EVENTS[:2]),
        (EVENTS[:2], EVENTS[:2]),
        (EVENTS[:2] * 500, EVENTS[1:2] + EVENTS[:2] * 500),
    ],
)
def test_new_content_after_truncation_is_counted_with_a_warning(path, store, caplog, old_events, new_events):
    path.write_text(format_file(old_events))
    with BackgroundReader(store, path, follow=True) as reader:
        reader.wait_for_events(len(old_events))
        save_in_steps(path, format_file(new_events))
        reader.wait_for_events(len(old_events + new_events))
    store.assert_counts(old_events + new_events)
    (warning,) = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert "If the file was edited" in warning
    assert "replace=" in warning
