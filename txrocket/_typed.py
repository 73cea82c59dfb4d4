"""Objects as JSON bodies. This must not import pydantic."""

import dataclasses
import sys
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

import attrs
import msgspec

from txrocket._errors import InvalidArgument, UndecodableBody

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

_T = TypeVar("_T")


class _PydanticModel(Protocol):
    def model_dump_json(self) -> str: ...


Model: TypeAlias = "msgspec.Struct | attrs.AttrsInstance | DataclassInstance | _PydanticModel"


def _is_pydantic(kind: type) -> bool:
    return hasattr(kind, "__pydantic_validator__")


def is_model(kind: object) -> bool:
    """Whether it is a msgspec, attrs, dataclass or pydantic type."""
    origin = getattr(kind, "__origin__", kind)  # of a generic one
    return isinstance(origin, type) and (
        issubclass(origin, msgspec.Struct)
        or attrs.has(origin)
        or dataclasses.is_dataclass(origin)
        or _is_pydantic(origin)
    )


def encode(value: Any) -> bytes:
    if _is_pydantic(type(value)):
        return bytes(value.__pydantic_serializer__.to_json(value, by_alias=True))
    return msgspec.json.encode(value)


def decode(body: bytes, kind: type[_T]) -> _T:
    try:
        if _is_pydantic(kind):
            decoded: _T = kind.__pydantic_validator__.validate_json(body)  # type: ignore[attr-defined]
            return decoded
        return msgspec.json.decode(body, type=kind)
    except (ValueError, msgspec.MsgspecError, RecursionError) as error:
        name = getattr(kind, "__name__", kind)
        raise UndecodableBody(f"the body does not fit {name}: {_reason(error)}") from None


def _reason(error: Exception) -> str:
    pydantic = sys.modules.get("pydantic_core")
    if not (pydantic and isinstance(error, pydantic.ValidationError)):
        return str(error)
    # Its own text has several lines, and quotes the body.
    faults = ((".".join(map(str, each["loc"])), each["msg"]) for each in error.errors())
    return "; ".join(f"{place}: {text}" if place else text for place, text in faults)


def check_decodable(kind: Any) -> None:
    """A type that no body could fit must not send every message to the dead letters."""
    try:
        if not _is_pydantic(kind):
            msgspec.json.Decoder(kind)
    except (TypeError, NameError) as error:
        raise InvalidArgument(f"no body can be decoded as {kind}: {error}") from None
