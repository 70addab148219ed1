"""Lets the protocol's enums take values of later versions, as its specification demands.

lsprotocol refuses the whole message, even an `initialize` that lists one newer kind of symbol.
"""

from enum import Enum
from typing import Any

from lsprotocol import types

ENUMS = [kind for kind in vars(types).values() if isinstance(kind, type) and issubclass(kind, Enum)]


def member(value: Any, kind: type[Enum]) -> Enum:
    """An unknown value becomes a member that equals no other, and is sent back as it came."""
    try:
        return kind(value)
    except ValueError:
        base = str if issubclass(kind, str) else int
        if type(value) is not base:
            raise
        create: Any = base.__new__
        unknown: Enum = create(kind, value)
        unknown._name_, unknown._value_ = str(value), value
        return unknown
