"""Makes messages from a user's arguments, with errors that name the argument, and adds them to a model."""

import numbers
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from google.protobuf.message import Message

from netfmt.errors import NetfmtError, UsageError, naming, unknown_name
from netfmt.model.model import Model

AnyMessage = TypeVar("AnyMessage", bound=Message)


@contextmanager
def building(section: str, name: str, model: Model | None) -> Iterator[None]:
    """Checks that `name` is free in that section of the model, and puts it before any error."""
    if not name or not isinstance(name, str):
        raise UsageError(f"each {section} needs a name as its first argument, and {name!r} is not one")
    if model is not None and any(entry.name == name for entry in getattr(_proto(model), section)):
        raise UsageError(f'there is already one {section} called "{name}". Give this one another name')
    with naming(f'{section} "{name}"', NetfmtError):
        yield


def message_of(kind: type[AnyMessage], /, **fields: Any) -> AnyMessage:
    """A message with these fields. Every integer in the set-up of training is a count, so none may be negative."""
    message = kind()
    for field, value in fields.items():
        try:
            message.MergeFrom(kind(**{field: value}))
        except (TypeError, ValueError):
            raise UsageError(f"{field} cannot be {value!r}") from None
        stored = getattr(message, field)
        if isinstance(stored, numbers.Integral) and int(stored) < 0:
            raise UsageError(f"{field} cannot be negative, but is {value}")
    return message


def added(model: Model | None, section: str, message: AnyMessage) -> AnyMessage:
    """The model's own copy of the message, so that later edits reach the model."""
    if model is None:
        return message
    holder = getattr(_proto(model), section)
    stored: AnyMessage = holder.add() if hasattr(holder, "add") else holder
    stored.SetInParent()
    stored.CopyFrom(message)
    return stored


def names_in(argument: str, given: Any) -> list[str]:
    """One name or several, as a list. A message stands for its name, and a mapping for its keys."""
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    names: list[Any] = [getattr(item, "name", item) if isinstance(item, Message) else item for item in items]
    for name in names:
        if not isinstance(name, str):
            raise UsageError(f"{argument} takes names, not {name!r}")
    return names


def require(kind: str, names: Iterable[str], known: Collection[str] | None) -> None:
    """Refuse a name that is not `known`. None means that there is nothing to check against."""
    for name in names:
        if known is not None and name not in known:
            raise unknown_name(kind, name, known)


def mapping_of(argument: str, given: Mapping[str, Any] | None) -> Mapping[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise UsageError(f"{argument} takes a dict, not {type(given).__name__}")
    return given or {}


def _proto(model: Model) -> Any:
    if not isinstance(model, Model):
        raise UsageError(f"model must be a netfmt.Model, not {type(model).__name__}")
    return model.proto
