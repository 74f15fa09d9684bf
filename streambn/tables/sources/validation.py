"""The checks of sources and options that precede reading."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from streambn.errors import ParameterError, SourceError, format_names, format_suggestion, quote_text
from streambn.extras import import_extra
from streambn.tables.read_options import FORMATS, ReadOptions
from streambn.tables.sources.listing import Sources, classify_sources, walk_directory
from streambn.tables.sources.s3 import is_object_url

logger = logging.getLogger(__name__)

_TABLE_LOG_PATTERN = re.compile(
    r"(.*)/(?:(?P<Delta>_delta_log)(?:/.*)?|(?P<Hudi>\.hoodie)|(?P<Iceberg>metadata)/[^/]*\.metadata\.json(?:\.gz)?)",
    re.DOTALL,
)


def check_sources(sources: Sequence[str], options: ReadOptions) -> Sources:
    """Raise `ParameterError` or `SourceError` for a problem that is known without reading or opening a source."""
    classified_sources = validate_sources(sources, options)
    for directory in classified_sources.directories:
        entries = list(walk_directory(directory, options.format))
        if not entries and is_object_url(directory):
            logger.warning("%s has no objects yet.", directory)
        if ignored_paths := [path for path, is_read in entries if not is_read]:
            logger.info("Ignoring files that have no event file extension: %s.", format_names(ignored_paths))
    return classified_sources


def validate_sources(sources: Sequence[str], options: ReadOptions) -> Sources:
    """Classify `sources`, and raise the errors of `check_sources`."""
    if options.format is not None and options.format not in FORMATS:
        raise ParameterError(
            f"There is no format {quote_text(str(options.format))}.{format_suggestion(str(options.format), FORMATS)} "
            f"The formats are {format_names(FORMATS)}."
        )
    try:
        "a".encode(options.encoding, "replace")
    except (LookupError, TypeError, ValueError):
        raise ParameterError(
            f"There is no text encoding {quote_text(str(options.encoding))}. Examples are utf-8, utf-16 and cp1252."
        ) from None
    classified_sources = classify_sources(sources)
    if classified_sources.topics:
        import_extra("confluent_kafka", "kafka")
        if options.format not in (None, "jsonl"):
            raise ParameterError(f"Each Kafka message must be a JSON object, so `format=` cannot be {options.format}.")
    for directory in classified_sources.directories:
        entries = dict(walk_directory(directory, options.format))
        paths = [*entries, *_list_table_metadata(directory)]
        if match := next(filter(None, map(_TABLE_LOG_PATTERN.fullmatch, paths)), None):
            raise SourceError(
                f"{match[1]} is {'an' if match['Iceberg'] else 'a'} {match.lastgroup} table, whose directory also "
                "holds deleted and superseded rows. Export a snapshot of it as plain Parquet files."
            )
        if not options.follow and not any(entries.values()):
            if is_object_url(directory) and not entries:
                raise SourceError(f"{directory} does not exist: no object has this key, or is below this prefix.")
            raise SourceError(
                f"The directory {directory} has no event files: .csv, .tsv, .jsonl, .ndjson or .parquet, optionally "
                "compressed. With `format=`, it may have .json, .log, .txt and .dat files instead."
            )
    return classified_sources


def _list_table_metadata(directory: str) -> list[str]:
    """Return the table metadata of a local directory, or of the table whose data or partition it is."""
    if is_object_url(directory):
        return []
    root = Path(directory).resolve()
    while "=" in root.name:
        root = root.parent
    paths = [*root.glob("_delta_log"), *root.glob(".hoodie")]
    return list(map(str, [*paths, *(root.parent.glob("metadata/*.metadata.json*") if root.name == "data" else ())]))
