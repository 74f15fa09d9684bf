"""Workers in the driver's own process. Messages pass through the same codec and meter as over sockets."""

from collections.abc import Mapping, Sequence
from typing import Any

from streambn.learners.agreement.driver import agree_schema
from streambn.learners.protocol.rounds import Rounds
from streambn.learners.registry import create_learner
from streambn.learners.schema.conversion import convert_table
from streambn.learners.schema.definition import Schema
from streambn.learners.schema.fragment import Fragment
from streambn.learners.schema.raw_table import Table
from streambn.learners.session import WorkerSession
from streambn.learners.table_options import TableOptions


class InProcessChannel:
    """One worker for each of `tables`, named after its file or else its index. The workers run one after another."""

    def __init__(self, tables: Sequence[Table], allow_rows: bool = True) -> None:
        self.sessions: dict[str, WorkerSession] = {}
        for index, table in enumerate(tables):
            name = table.source or str(index)
            self.sessions[f"{name} ({index})" if name in self.sessions else name] = WorkerSession(table, allow_rows)

    def exchange_payloads(self, payloads: Mapping[str, bytes]) -> dict[str, bytes]:
        return {name: self.sessions[name].handle_payload(payload) for name, payload in payloads.items()}


def build_fragments(tables: Sequence[Any], target: str, **table_options: Any) -> tuple[Schema, list[Fragment]]:
    """Return the schema, with bins, that workers holding `tables` would agree on, and their fragments.

    A table is anything that `Classifier.predict` accepts, and `table_options` are the fields of `TableOptions`.
    To run a learner on them, call `streambn.learners.training.train_classifier`.

    >>> schema, fragments = build_fragments([{"a": ["x", "?"], "y": [0, 1]}, {"y": [1], "A": [" X"]}], "y")
    >>> schema.columns[0].values, [fragment.codes.tolist() for fragment in fragments]
    (('X',), [[[0], [-1]], [[0]]])
    """
    channel = InProcessChannel([convert_table(table) for table in tables])
    rounds = Rounds(channel, list(channel.sessions))
    schema = agree_schema(rounds, create_learner("naive-bayes", {}), TableOptions(target, **table_options)).schema
    sessions = [channel.sessions[name] for name in rounds.worker_names]
    return schema, [s.encode_fragment(schema, held) for s, held in zip(sessions, rounds.column_indices, strict=True)]
