"""The files that are not counted for now: when to judge them again, and what to tell the user."""

import logging
import time
from collections.abc import Container
from dataclasses import dataclass

from streambn.errors import SourceError
from streambn.tables.sources.files import EventFile, FileVersion, get_file_version
from streambn.tables.tracking.identity import Action, Decision
from streambn.tables.tracking.positions import PositionTable

logger = logging.getLogger(__name__)

# A file that stays empty this long has been rotated. A shorter hold is usually a rotation or a save in progress.
STABLE_SECONDS = 1.0

_MAX_NAMED_FILES = 10


@dataclass
class _Hold:
    name: str
    version: FileVersion
    decision: Decision
    start_time: float
    evidence: object


class HoldList:
    """Keeps `table.held_paths` current."""

    def __init__(self, table: PositionTable) -> None:
        self._table = table
        self._holds: dict[str, _Hold] = {}
        self._failures: dict[str, str] = {}

    def record_failure(self, path: str, error: SourceError) -> bool:
        """Hold an object or prefix that cannot be read. Return whether this differs from its previous failure."""
        previous, self._failures[path] = self._failures.get(path), str(error)
        self._table.held_paths.add(path)
        return previous != str(error)

    def clear_failure(self, path: str) -> None:
        if self._failures.pop(path, None) and path not in self._holds:
            self._table.held_paths.discard(path)

    def record_decision(self, file: EventFile, version: FileVersion, decision: Decision) -> None:
        previous = self._holds.pop(file.path, None)
        start_time = (
            previous.start_time if previous and previous.decision.action is decision.action else time.monotonic()
        )
        if decision.action in (Action.HOLD, Action.WAIT):
            evidence = self._get_evidence(file.path, decision)
            self._holds[file.path] = _Hold(file.name, version, decision, start_time, evidence)
        if decision.action is not Action.HOLD and file.path in self._table.held_paths:
            logger.info("%s is no longer held.", file.name)
            self._table.held_paths.remove(file.path)

    def retain_paths(self, paths: Container[str]) -> None:
        for path in [path for path in self._holds if path not in paths]:
            del self._holds[path]
            self._table.held_paths.discard(path)

    def review_holds(self) -> list[str]:
        """Log the new holds, and record the rotation of emptied files. Return the paths to judge again."""
        new_holds = []
        for path, hold in list(self._holds.items()):
            if time.monotonic() < hold.start_time + STABLE_SECONDS or path in self._table.held_paths:
                continue
            if hold.decision.action is Action.HOLD:
                new_holds.append(hold)
                self._table.held_paths.add(path)
            elif (
                (own := self._table.get_position(path))
                and own is hold.decision.other
                and get_file_version(path) == hold.version
            ):
                self._table.mark_rotated(own)
        if new_holds:
            logger.warning("%s", _describe_holds(new_holds))
        return [path for path, hold in self._holds.items() if hold.evidence != self._get_evidence(path, hold.decision)]

    def raise_error(self) -> None:
        """Raise `SourceError` if a file is held."""
        if holds := {path: hold for path, hold in self._holds.items() if hold.decision.action is Action.HOLD}:
            self._table.held_paths.update(holds)
        messages = [_describe_holds(list(holds.values()))] if holds else []
        if failures := self._failures:
            messages += [f"Held, not counted: {_join_names(list(failures))}.", next(iter(failures.values()))]
        if messages:
            raise SourceError(" ".join(messages))

    def _get_evidence(self, path: str, decision: Decision) -> object:
        """Return what else than the file can release it: a position, or the growth of a file that it extends."""
        return self._table.get_position(path), decision.other and decision.other.byte_count > decision.shared_size


def _describe_holds(holds: list[_Hold]) -> str:
    replaced = [hold.name for hold in holds if not hold.decision.shared_size]
    repeated = [
        f"{hold.name} (compare {other.file_path})"
        for hold in holds
        if hold.decision.shared_size and (other := hold.decision.other)
    ]
    sentences = []
    if repeated:
        sentences.append(
            f"Held, not counted: {_join_names(repeated)}. The records may be a copy or a compaction of counted ones. "
            "Pass `duplicates=count` if they are other events with equal values, or `duplicates=skip` to count only "
            "what follows the shared start."
        )
    if replaced:
        sentences.append(
            f"Held, not counted: {_join_names(replaced)}. The content no longer starts with the bytes counted at that "
            "path. Pass `rotated=True` if it has new events. If it is a corrected version, run the site on all its "
            "sources with an empty `state_dir=` and `replace=True`."
        )
    return " ".join(sentences)


def _join_names(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_NAMED_FILES
    return ", ".join(names[:_MAX_NAMED_FILES]) + f" and {omitted_count:,} more files" * (omitted_count > 0)
