"""The entry points of network learning, for Python and for the command line."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from io import IOBase
from pathlib import Path
from typing import Any

from streambn.errors import ParameterError
from streambn.model import load_network
from streambn.network_learning.draft import Draft, create_draft
from streambn.network_learning.draft_file import check_draft_path, write_draft
from streambn.network_learning.encoding import describe_omissions
from streambn.network_learning.learning_options import DEFAULT_BINS, DEFAULT_MAX_STATES, LearnOptions
from streambn.network_learning.sample import Sample
from streambn.networks.network import Network
from streambn.tables.in_memory import is_arrow_stream
from streambn.tables.raw_reader import RawReader, RawRows
from streambn.tables.read_options import ReadOptions

logger = logging.getLogger(__name__)


def learn_network(
    events: object,
    *,
    output: str | os.PathLike[str] | None = None,
    target: str | None = None,
    structure: str | None = None,
    score: str | None = None,
    max_parents: int | None = None,
    max_cells: int | None = None,
    require_arc: Iterable[tuple[str, str]] = (),
    forbid_arc: Iterable[tuple[str, str]] = (),
    start: object = None,
    include: Iterable[str] = (),
    exclude: Iterable[str] = (),
    categorical: Iterable[str] = (),
    max_states: int = DEFAULT_MAX_STATES,
    bins: int = DEFAULT_BINS,
    timezone: str | None = None,
    sample_size: int | None = None,
    seed: int = 0,
    unobserved: Iterable[str] = (),
    format: str | None = None,
    encoding: str = "utf-8",
    duplicates: str | None = None,
) -> Network:
    """Learn variables, states and arcs from a sample of `events`. What is left out is logged as a warning.

    Args:
        events: One or more paths, a pandas, polars or Arrow table, or an iterable of dicts.
        output: A .toml file to write the network to, with comments. An edited file there is kept as a backup.
        target: The column to be predicted.
        structure: "hill-climb", "chow-liu", "naive-bayes", "tan" or "ban". The default is "hill-climb", or with a
            target the one that predicts it best on held-out rows.
        score: What "hill-climb" and "ban" maximise: "loo", which is the default, "bdeu", "bic" or "aic".
        max_parents: The maximum number of parents of a variable.
        max_cells: The maximum size of the CPDs. By default 200,000, or 500 per variable if that is more.
        require_arc: (parent, child) pairs that must be arcs.
        forbid_arc: (parent, child) pairs that must not be arcs.
        start: A network, or any source of `load_network`. Its variables and states are kept, and its arcs improved.
        include: The only columns to use. They are kept even if they look constant or like identifiers.
        exclude: Columns to ignore.
        categorical: Columns whose values are states, even if they are numbers or look like identifiers.
        max_states: How many of a column's most frequent values become states.
        bins: The maximum number of equal-frequency bins for a numeric column. Its tails get further bins.
        timezone: The IANA time zone of the time features. The default is UTC.
        sample_size: The number of rows to sample. By default 100,000, or fewer for a very wide table.
        seed: The seed of the sample.
        unobserved: Columns to keep although some sources lack them.
        format: The format of event files, if their extension does not give it.
        encoding: The text encoding of event files.
        duplicates: "count" or "skip", for a file that repeats another. By default such a file is an error.

    >>> network = learn_network([{"rain": "no", "road": "dry"}, {"rain": "yes", "road": "wet"}] * 10)
    >>> network.states["rain"], network.parents
    (('no', 'yes', '(other)'), {'rain': (), 'road': ('rain',)})
    """
    options = LearnOptions(
        target=None if target is None else str(target),
        structure=structure,
        score=score,
        max_parents=max_parents,
        max_cells=max_cells,
        require_arc=_list_arcs(require_arc, "require_arc"),
        forbid_arc=_list_arcs(forbid_arc, "forbid_arc"),
        start=None if start is None else load_network(start),
        include=_list_names(include),
        exclude=_list_names(exclude),
        categorical=_list_names(categorical),
        max_states=max_states,
        bins=bins,
        timezone=timezone,
        sample_size=sample_size,
        seed=seed,
    )
    read_options = ReadOptions(format, encoding, _list_names(unobserved), duplicates=duplicates)
    draft = learn_draft(events, options, read_options, None if output is None else Path(output))
    for line in describe_omissions(draft.omissions):
        logger.warning("%s", line)
    return draft.network


def learn_draft(events: object, options: LearnOptions, read_options: ReadOptions, output: Path | None) -> Draft:
    """Learn a network, and write it to `output` unless that is None. The options are checked before any reading."""
    if output is not None:
        check_draft_path(output)
    sample = Sample(options)
    for rows in _read_events(RawReader(read_options, sample.registry), events):
        sample.add_rows(rows)
    draft = create_draft(sample, options, read_options.unobserved)
    if output is not None:
        write_draft(output, draft.format_toml())
    return draft


def _list_names(names: Iterable[object] | str) -> tuple[str, ...]:
    return tuple(map(str, names if isinstance(names, Iterable) and not isinstance(names, str) else [names]))


def _list_arcs(arcs: Iterable[object], parameter: str) -> list[tuple[str, str]]:
    pairs = [_list_names(arc if isinstance(arc, list | tuple) else ()) for arc in arcs]
    if any(len(pair) != 2 for pair in pairs):
        raise ParameterError(f"`{parameter}=` must be a list of (parent, child) pairs, not {arcs!r}.")
    return [(parent, child) for parent, child in pairs]


def _read_events(reader: RawReader, events: Any) -> Iterator[RawRows]:
    items = events if isinstance(events, list | tuple) else [events]
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        return reader.read_paths(list(map(os.fsdecode, items)))
    if is_arrow_stream(events) or (isinstance(events, Iterable) and not isinstance(events, Mapping | bytes | IOBase)):
        return reader.read_table(events, "the table")
    raise ParameterError(f"events must be paths, a table or an iterable of dicts, not {type(events).__name__}.")
