"""The order in which sources are read: one after another, or in turns when they are followed."""

import tempfile
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from streambn.errors import SourceError
from streambn.tables.file_reader import FileReader
from streambn.tables.rows import Rows
from streambn.tables.sources.files import open_event_file
from streambn.tables.sources.interruption import ReadStoppedError
from streambn.tables.sources.kafka import Topic
from streambn.tables.sources.listing import Sources, list_file_versions
from streambn.tables.sources.names import split_name
from streambn.tables.sources.pipe import Pipe, wait_for_pipes
from streambn.tables.sources.s3 import is_object_url
from streambn.tables.sources.s3_client import InaccessibleObjectError
from streambn.tables.text_reader import ReadContext, TextReader
from streambn.tables.topic_reader import TopicReader, check_topic_keys
from streambn.tables.tracking.following import POLL_SECONDS, FileFollower
from streambn.tables.tracking.object_following import ObjectFollower
from streambn.tables.tracking.offsets import OffsetTable
from streambn.tables.tracking.positions import PositionTable
from streambn.tables.tracking.tracker import FileTracker

_RETAINED_HEAP_SIZE = 2**24

_Item = TypeVar("_Item")


def retain_heap() -> None:
    """Free one large block, which stops glibc from returning each chunk's temporary arrays to the kernel."""
    np.empty(_RETAINED_HEAP_SIZE, dtype=np.uint8)


def read_sources(
    context: ReadContext,
    sources: Sources,
    table: PositionTable | None,
    offsets: OffsetTable,
    stop: threading.Event,
    skips_copies: bool = False,
) -> Generator[Rows | None, None, None]:
    """Yield the rows of `sources` in line order, and None before and after waiting for input.

    Whenever this yields or ends, `table` and `offsets` cover exactly the rows yielded so far. Copies of files are
    recognised if there is a `table`, or if `skips_copies` is set.
    """
    options = context.options
    retain_heap()
    with suppress(ReadStoppedError), ExitStack() as stack:

        def open_topic(topic: Topic) -> TopicReader:
            return stack.enter_context(closing(TopicReader(context, topic, offsets)))

        if options.follow:
            # Recognising a rotated file needs positions even if they are not stored. Then no file is held.
            overrides = {} if table else {"rotated": True, "duplicates": "count"}
            create_tracker = partial(FileTracker, context, table or PositionTable({}), stop, **overrides)
            followers = _create_followers(sources, create_tracker)
            for follower in followers:
                stack.callback(follower.close)
            yield from _read_in_turns(context, sources.pipes, list(map(open_topic, sources.topics)), followers, stop)
            return
        versions = list_file_versions(sources, options.format)
        is_tracking = table or (skips_copies and len(versions) > 1 and options.duplicates != "count")
        tracker = FileTracker(context, table or PositionTable({}), stop) if is_tracking else None
        versions = tracker.locate_files(versions, sources.files) if tracker else versions
        yield from read_files(context, versions, tracker, stop, FileReader.read_to_end)
        for pipe_name in sources.pipes:
            yield from _read_in_turns(context, [pipe_name], [], [], stop)
        for topic in sources.topics:
            if not offsets.has_topic(topic.name):
                check_topic_keys(context, topic, stop)
            yield from _read_in_turns(context, [], [open_topic(topic)], [], stop)
        if tracker and not stop.is_set():
            tracker.holds.raise_error()


def _create_followers(
    sources: Sources, create_tracker: Callable[[], FileTracker]
) -> list[FileFollower | ObjectFollower]:
    followers: list[FileFollower | ObjectFollower] = []
    files, directories = ([n for n in names if not is_object_url(n)] for names in (sources.files, sources.directories))
    if files or directories:
        followers.append(FileFollower(sources._replace(files=files, directories=directories), create_tracker()))
    if urls := list(filter(is_object_url, sources.files + sources.directories)):
        followers.append(ObjectFollower(urls, create_tracker()))
    return followers


def read_files(
    context: ReadContext,
    names: Iterable[str],
    tracker: FileTracker | None,
    stop: threading.Event,
    read_to_end: Callable[[FileReader], Iterator[_Item]],
) -> Generator[Rows | _Item, None, None]:
    """Read the uncounted part of each distinct file once, with `read_to_end`."""
    inodes, context.file_names = set(), list(names)
    for name in context.file_names:
        if stop.is_set():
            return
        try:
            with open_event_file(name, context.options.format, stop) as file:
                if (inode := file.get_version().inode) not in inodes:
                    inodes.add(inode)
                    if reader := tracker.create_reader(file) if tracker else FileReader(context, file):
                        yield from read_to_end(reader)
        except InaccessibleObjectError as error:
            if tracker is None:
                raise
            tracker.holds.record_failure(name, error)


def _read_in_turns(
    context: ReadContext,
    pipe_names: list[str],
    topic_readers: list[TopicReader],
    followers: Sequence[FileFollower | ObjectFollower],
    stop: threading.Event,
) -> Iterator[Rows | None]:
    """Read until `stop` is set, or until the pipes and topics have ended if there are no `followers`."""
    options = context.options
    readers: dict[Pipe, TextReader] = {}
    with ExitStack() as stack:
        for name in pipe_names:
            pipe = stack.enter_context(closing(Pipe(name, options.follow)))
            pipe_format = options.format or split_name(Path(name).name).format
            if pipe_format == "parquet":
                yield from _read_parquet_pipe(context, pipe, stop)
            else:
                readers[pipe] = TextReader(context, pipe, pipe.name, pipe_format)
        with suppress(ReadStoppedError):
            while (readers or topic_readers or followers) and not stop.is_set():
                active_readers: list[TextReader | TopicReader] = [*readers.values(), *topic_readers]
                for active_reader in active_readers:
                    yield from active_reader.read_chunk()
                topic_readers = [reader for reader in topic_readers if not reader.is_finished]
                readers = {pipe: reader for pipe, reader in readers.items() if not reader.is_finished}
                for follower in followers:
                    yield from follower.read_round()
                is_idle = all(reader.is_idle for reader in active_readers)
                if is_idle and all(f.is_idle for f in followers) and (followers or readers or topic_readers):
                    yield None
                    wait_for_pipes(readers, POLL_SECONDS)
                    yield None  # The caller may now change `context` for the rows that arrived during the wait.
        for reader in readers.values():
            yield from reader.abandon_source()


def _read_parquet_pipe(context: ReadContext, pipe: Pipe, stop: threading.Event) -> Iterator[Rows]:
    """Copy the pipe to a temporary file, because Parquet has its metadata at the end."""
    import pyarrow

    with tempfile.TemporaryFile() as file:
        try:
            while not pipe.is_finished:
                if stop.is_set():
                    raise ReadStoppedError
                wait_for_pipes([pipe], POLL_SECONDS)
                file.write(pipe.read_chunk())
            file.flush()
        except OSError as error:
            raise SourceError(f"Cannot copy {pipe.name} to a temporary file: {error.strerror}.") from None
        with pyarrow.OSFile(f"/dev/fd/{file.fileno()}") as arrow_file:
            yield from context.read_parquet_rows(arrow_file, pipe.name)
