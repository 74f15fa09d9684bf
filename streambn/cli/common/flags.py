"""Messages from the library name parameters, as `state_dir=` or `replace=True`. Commands show them as flags."""

import logging
import re

# The first alternative passes over quoted user text.
_PARAMETER_PATTERN = re.compile(r"""(?<!\w)'(?:[^'\\]|\\.)*'|`([a-z_]+)=(?:True|"?([^`"]*)"?)`""")


def convert_parameters_to_flags(message: str) -> str:
    """Rewrite each parameter in `message`.

    >>> print(convert_parameters_to_flags('Pass `replace=True`, `state_dir=` or `format="csv"`.'))
    Pass --replace, --state-dir or --format csv.
    >>> print(convert_parameters_to_flags("The site's column '`x=`' needs `bins=`."))
    The site's column '`x=`' needs --bins.
    """
    return _PARAMETER_PATTERN.sub(_format_flag, message)


def _format_flag(match: re.Match[str]) -> str:
    name, value = match.groups()
    return f"--{name.replace('_', '-')} {value or ''}".rstrip() if name else match[0]


class FlagFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return convert_parameters_to_flags(super().format(record))
