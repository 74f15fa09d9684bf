"""Count files: a Parquet table with a row per cell, whose metadata holds the network and the totals."""

import base64
import itertools
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import numpy as np

from streambn.errors import LimitError, NetworkError
from streambn.networks.counts import Counts
from streambn.networks.cpds import MAX_PRIOR, get_row_layout
from streambn.networks.formats.files import check_network_output_path
from streambn.networks.network import Network
from streambn.networks.serialization import compress_network, decompress_network
from streambn.tables.output.files import check_output_path, open_output_file

if TYPE_CHECKING:
    import pyarrow

_FORMAT_VERSION = 1
_METADATA_KEY = b"streambn.counts"

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class _Version(msgspec.Struct):
    version: int


class _Metadata(_Version):
    network: str
    event_count: _Count
    imputed_totals: list[_Count]


def is_count_file(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() == ".parquet"


def check_model_output_path(path: str | os.PathLike[str]) -> None:
    """Raise `NetworkError` unless a count file or a network file can be written at `path`."""
    if is_count_file(path):
        check_output_path(Path(path), NetworkError)
    else:
        check_network_output_path(path)


def save_counts(counts: Counts, path: str | os.PathLike[str]) -> None:
    """Write a count file with the columns `variable`, `given`, `state`, `count` and `prior`. Replacement is atomic."""
    import pyarrow
    import pyarrow.parquet

    from streambn.tables.arrays import create_number_array

    if not is_count_file(path):
        raise NetworkError(f"The name of a count file must end in .parquet, unlike {path}.")
    columns = _create_label_columns(counts.network)
    columns |= {"count": create_number_array(counts.cell_counts), "prior": create_number_array(counts.pseudo_counts)}
    network_text = base64.b64encode(compress_network(counts.network)).decode()
    metadata = _Metadata(_FORMAT_VERSION, network_text, counts.event_count, counts.imputed_totals.tolist())
    table = pyarrow.Table.from_arrays(list(columns.values()), list(columns))
    with (
        open_output_file(Path(path), NetworkError) as file,
        # Without the Arrow schema, the labels are read as plain strings.
        pyarrow.parquet.ParquetWriter(
            file, table.schema, compression="zstd", store_schema=False, write_page_checksum=True
        ) as writer,
    ):
        writer.write_table(table)
        writer.add_key_value_metadata({_METADATA_KEY: msgspec.json.encode(metadata)})


def load_counts(path: str | os.PathLike[str]) -> Counts:
    """Read a count file. Raise `NetworkError` for any other file."""
    import pyarrow

    try:
        return _read_counts(Path(path))
    except (NetworkError, LimitError) as error:
        raise type(error)(f"{path}: {error}") from None
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        raise NetworkError(f"Cannot read {path}: {str(getattr(error, 'strerror', 0) or error).rstrip('.')}.") from None


def _read_counts(path: Path) -> Counts:
    import pyarrow
    import pyarrow.parquet

    with path.open("rb") as file:
        reader = pyarrow.parquet.ParquetFile(file, page_checksum_verification=True)
        if (text := (reader.metadata.metadata or {}).get(_METADATA_KEY)) is None:
            raise NetworkError("It is not a count file, which `streambn fit` and `streambn export` write.")
        if (version := msgspec.json.decode(text, type=_Version).version) != _FORMAT_VERSION:
            raise NetworkError(f"The count file has format version {version}. Upgrade streambn.")
        metadata = msgspec.json.decode(text, type=_Metadata)
        network = decompress_network(base64.b64decode(metadata.network))
        if (reader.metadata.num_rows, len(metadata.imputed_totals)) != (network.cell_count, network.variable_count):
            raise NetworkError(f"The count file must have a row for each of its {network.cell_count:,} cells.")
        labels = _create_label_columns(network)
        types = dict.fromkeys(labels, pyarrow.string()) | {"count": pyarrow.int64(), "prior": pyarrow.float64()}
        table = reader.read(list(types), use_threads=False)
    for name, data_type in types.items():
        if name not in table.column_names or table[name].type != data_type or table[name].null_count:
            raise NetworkError(f"The count file must have a column {name!r} of type {data_type}, without nulls.")
        if name in labels and not table[name].equals(pyarrow.chunked_array([labels[name].dictionary_decode()])):
            raise NetworkError(f"The column {name!r} does not list the network's cells in their order.")
    cell_counts = np.from_dlpack(table["count"].combine_chunks()).astype(np.int64)
    pseudo_counts = np.from_dlpack(table["prior"].combine_chunks()).astype(np.float64)
    totals = np.add.reduceat(cell_counts, network.cell_offsets[:-1], dtype=np.float64)
    if cell_counts.min() < 0 or totals.max() > metadata.event_count:
        raise NetworkError(f"A count is negative, or a variable's counts exceed the {metadata.event_count:,} events.")
    if not ((pseudo_counts >= 0) & (pseudo_counts <= 2 * MAX_PRIOR)).all():
        raise NetworkError("The column 'prior' has a value that is negative, too large or not a number.")
    imputed_totals = np.array(metadata.imputed_totals, np.int64)
    return Counts(network, metadata.event_count, cell_counts, imputed_totals, pseudo_counts)


def _create_label_columns(network: Network) -> dict[str, "pyarrow.DictionaryArray"]:
    """Name each cell. `given` is a JSON object with the parents' states."""
    from streambn.tables.arrays import create_dictionary_array, create_string_array

    def format_terms(name: str) -> list[str]:
        return [json.dumps({name: state}, ensure_ascii=False)[1:-1] for state in network.states[name]]

    configurations = [
        f"{{{', '.join(terms)}}}"
        for name in network.variables
        for terms in itertools.product(*map(format_terms, network.parents[name]))
    ]
    layout = get_row_layout(network)
    variables = np.arange(network.variable_count).repeat(np.diff(network.cell_offsets))
    codes = np.arange(network.cell_count) - layout.starts[layout.cell_rows]
    state_indices = np.cumsum([0, *network.state_counts])[variables] + codes
    states = [state for name in network.variables for state in network.states[name]]
    return {
        name: create_dictionary_array(indices.astype(np.int32), create_string_array(texts))
        for name, indices, texts in [
            ("variable", variables, network.variables),
            ("given", layout.cell_rows, configurations),
            ("state", state_indices, states),
        ]
    }
