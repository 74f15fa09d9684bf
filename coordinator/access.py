"""What each role may do. The rules apply to every message, so a revoked key loses its open connections too."""

from typing import TypeAlias

from streambn.errors import ProtocolError
from streambn.protocol.reports import UNAUTHORIZED
from streambn.protocol.requests import Call, MigrateCall, RecordCall, RemoveCall, RetireCall
from streambn.protocol.roles import Key, Role

# The listed keys that match the sender's, or None at a coordinator without keys.
SenderKeys: TypeAlias = tuple[Key, ...] | None


def authorize_site(keys: SenderKeys, name: str | None) -> None:
    """Refuse a sender that may not report, or may not report under `name` if that is known."""
    if keys is None:
        return
    site_keys = _require_role(keys, "report events", "site")
    if name is not None and all(key.name != name for key in site_keys):
        raise ProtocolError(
            f"The coordinator refused the key {site_keys[0].name!r}: it may report only under its own name, not as "
            f"{name!r}. Create a key for that name with `streambn keys create`.",
            UNAUTHORIZED,
        )


def authorize_call(keys: SenderKeys, call: Call) -> None:
    if keys is None:
        return
    if isinstance(call, RetireCall | RemoveCall):
        _require_role(keys, "retire or remove sites", "admin")
    elif isinstance(call, MigrateCall):
        _require_role(keys, "migrate the network", "admin")
    elif isinstance(call, RecordCall):
        _require_role(keys, "add history records", "admin")
    elif (selection := getattr(call, "selection", None)) and selection.sites:
        _require_role(keys, "select single sites", "analyst", "admin")
    else:
        _require_role(keys, "query", "reader", "analyst", "admin")


def _require_role(keys: tuple[Key, ...], action: str, *roles: Role) -> list[Key]:
    if not keys:
        raise ProtocolError(
            "The coordinator refused the key: it was revoked, and is no longer in the coordinator's key directory.",
            UNAUTHORIZED,
        )
    if permitted_keys := [key for key in keys if key.roles.intersection(roles)]:
        return permitted_keys
    raise ProtocolError(
        f"The coordinator refused the key {keys[0].name!r}: it may not {action}. Use a key with the role {roles[0]!r}.",
        UNAUTHORIZED,
    )
