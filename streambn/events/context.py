"""The parsers that convert the rows of any source to one network's state codes."""

from streambn.tables.text_reader import ReadContext


class EventContext(ReadContext):
    """Every `Rows` that is read with this context is an `EncodedRows`."""
