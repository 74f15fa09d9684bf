"""A log file that is appended to, rotated and compressed, with the events that were written to it."""

import gzip
import os
import shutil

from tests.events.reference import HEADER, append_text, draw_events, format_rows

LARGE_EVENT_COUNT = 400


def list_seeds(default_count):
    """Set STREAMBN_SCHEDULE_COUNT to run more random schedules."""
    return range(int(os.environ.get("STREAMBN_SCHEDULE_COUNT", default_count)))


class Log:
    """With `has_ids`, no two rows are equal. Without, short files often are."""

    def __init__(self, directory, rng, has_ids=True):
        self.path = directory / "app.csv"
        self.events = []
        self._rng = rng
        self._has_ids = has_ids
        self._header = "id," + HEADER if has_ids else HEADER
        self._rotation_count = 0
        self.path.write_text(self._header)

    def append_events(self, event_count):
        events = draw_events(self._rng, event_count)
        rows = [{"id": str(index)} | event for index, event in enumerate(events, len(self.events))]
        append_text(self.path, format_rows(rows if self._has_ids else events))
        self.events += events

    def run_random_maintenance(self):
        if self._rng.random() < 0.6:
            self.rotate_file(truncates=self._rng.random() < 0.5)
        if self._rng.random() < 0.3:
            self.compress_file(self._rng.randint(1, 2))

    def rotate_file(self, truncates=False):
        for index in range(self._rotation_count, 0, -1):
            for suffix in ("", ".gz"):
                if (path := self.get_rotated_path(index, suffix)).exists():
                    path.rename(self.get_rotated_path(index + 1, suffix))
        self._rotation_count += 1
        (shutil.copy if truncates else shutil.move)(self.path, self.get_rotated_path(1))
        self.path.write_text(self._header)

    def compress_file(self, index=1):
        if (path := self.get_rotated_path(index)).exists():
            self.get_rotated_path(index, ".gz").write_bytes(gzip.compress(path.read_bytes()))
            shutil.copystat(path, self.get_rotated_path(index, ".gz"))
            path.unlink()

    def get_rotated_path(self, index, suffix=""):
        return self.path.with_name(f"app.csv.{index}{suffix}")
