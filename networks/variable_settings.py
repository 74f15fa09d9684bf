"""Per-variable settings that say how a raw event gives the variable's state."""

from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Struct, structs

from streambn.errors import NetworkError, format_names, format_suggestion, quote_text

TimeField: TypeAlias = Literal["hour", "weekday", "month"]
TIME_FIELDS: tuple[TimeField, ...] = get_args(TimeField)


class VariableSettings(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """How a variable is read from events. Queries always name its states directly.

    Attributes:
        other: The state that receives unknown tokens.
        missing: The state that receives missing values.
        column: The column to read instead of the variable's name. Dots select nested fields.
        extract: The part of a timestamp to match against the states.
        timezone: The IANA time zone for `extract`. The default is UTC.
    """

    other: str | None = None
    missing: str | None = None
    column: str | None = None
    extract: TimeField | None = None
    timezone: str | None = None

    def get_values(self) -> dict[str, str]:
        """Return the settings that are set."""
        return {key: value for key, value in structs.asdict(self).items() if value is not None}


NO_SETTINGS = VariableSettings()


def validate_settings(variable: str, states: Sequence[str], settings: VariableSettings) -> None:
    """Raise `NetworkError` unless `settings` suit a variable with these states."""
    for key, value in settings.get_values().items():
        subject = f"The setting {key!r} of {quote_text(variable)}"
        if not isinstance(value, str) or not value.strip():
            raise NetworkError(f"{subject} must be a non-empty string.")
        choices = {"other": states, "missing": states, "extract": TIME_FIELDS}.get(key)
        if choices is not None and value not in choices:
            raise NetworkError(
                f"{subject} must be one of {format_names(choices)}, not {quote_text(value)}."
                + format_suggestion(value, choices)
            )
        if key == "timezone":
            if settings.extract is None:
                raise NetworkError(f"{subject} has no effect without 'extract'.")
            try:
                ZoneInfo(value)
            except (ZoneInfoNotFoundError, ValueError, OSError):
                raise NetworkError(
                    f"{subject} must name a time zone such as 'America/New_York', not {quote_text(value)}."
                ) from None
