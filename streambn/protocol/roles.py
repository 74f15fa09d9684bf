"""Keys and their roles."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias, get_args

Role: TypeAlias = Literal["coordinator", "site", "reader", "analyst", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)


@dataclass(frozen=True)
class Key:
    """The keys are Z85 text. `secret_key` is empty in a public key."""

    name: str
    roles: frozenset[Role]
    public_key: str
    secret_key: str = field(default="", repr=False)
