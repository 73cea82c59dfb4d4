"""Declares which conf key feeds which field, applies entries, and writes a config back as text."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

import attrs

from txrocket._errors import StartError
from txrocket.settings.sources import Entry
from txrocket.wire.errors import quoted

_T = TypeVar("_T")


def setting(
    key: str,
    parse: Callable[[str], _T],
    default: str,
    show: Callable[[Any], str] | None = None,
) -> _T:
    """A field fed by `key`. Its default is text, exactly as a conf file would give it."""
    metadata = {"key": key, "parse": parse, "show": show or _show}
    return attrs.field(factory=lambda: parse(default), metadata=metadata)


def secret(key: str) -> str:
    """A text that is never shown."""
    metadata = {"key": key, "parse": str, "show": lambda text: "******" if text else ""}
    return attrs.field(default="", repr=False, metadata=metadata)


def _show(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return ";".join(map(str, value))
    return "" if value is None else str(value)


class Unsupported(NamedTuple):
    """A key for a feature that txrocket lacks, and the one value that does not ask for it."""

    feature: str
    off: str = "false"


@attrs.define(kw_only=True, slots=False)
class Config:
    UNSUPPORTED: ClassVar[Mapping[str, Unsupported]] = {}
    INERT: ClassVar[frozenset[str]] = frozenset()  # Apache's keys that mean nothing here
    LIVE: ClassVar[frozenset[str]] = frozenset()  # those that may change while a server runs

    source_file: Path | None = None  # where such changes are saved

    # For the log, which does not exist yet when settings are read.
    inert_keys: list[str] = attrs.Factory(list)
    warnings: list[str] = attrs.Factory(list)

    @classmethod
    def fields_by_key(cls) -> "dict[str, attrs.Attribute[Any]]":
        return {field.metadata["key"]: field for field in attrs.fields(cls) if field.metadata}

    def apply(self, entries: Iterable[Entry]) -> None:
        """Take the entries' values, a later one over an earlier. Raises StartError."""
        fields = self.fields_by_key()
        spellings = {key.lower(): key for key in (*fields, *self.UNSUPPORTED, *self.INERT)}
        for folded, entry in {entry.key.lower(): entry for entry in entries}.items():
            key = spellings.get(folded)
            if key is None:
                self.warnings.append(_describe_unknown(entry, spellings))
            elif key in fields:
                setattr(self, fields[key].name, _parse(fields[key], entry))
            elif key in self.INERT:
                self.inert_keys.append(key)
            elif entry.text.lower() != (lacking := self.UNSUPPORTED[key]).off.lower():
                raise StartError(
                    f"{entry.origin}: {key} is {quoted(entry.text)}, but txrocket does not have "
                    f"{lacking.feature}; remove the key"
                    + (f" or set it to {lacking.off}" if lacking.off else "")
                )

    def assign(self, texts: dict[str, str]) -> None:
        """By exact key. Raises StartError."""
        fields = self.fields_by_key()
        for key, text in texts.items():
            setattr(self, fields[key].name, _parse(fields[key], Entry(key, text, "the request")))

    def as_texts(self) -> dict[str, str]:
        texts = {key: lacking.off for key, lacking in self.UNSUPPORTED.items()}
        for key, field in self.fields_by_key().items():
            texts[key] = field.metadata["show"](getattr(self, field.name))
        return dict(sorted(texts.items()))

    def as_properties(self) -> bytes:
        import javaproperties

        lines = (javaproperties.join_key_value(*pair) for pair in self.as_texts().items())
        return "".join(line.replace("\\:", ":") + "\n" for line in lines).encode()


def _parse(field: "attrs.Attribute[Any]", entry: Entry) -> object:
    try:
        return field.metadata["parse"](entry.text)
    except ValueError as expected:
        hint = "; a comment needs a line of its own" if "#" in entry.text else ""
        raise StartError(
            f"{entry.origin}: {field.metadata['key']} is {quoted(entry.text)}, "
            f"but must be {expected}{hint}"
        ) from None


def _describe_unknown(entry: Entry, spellings: dict[str, str]) -> str:
    import difflib

    nearest = difflib.get_close_matches(entry.key[:100].lower(), spellings, n=1, cutoff=0)
    return (
        f"{entry.origin}: the key {quoted(entry.key)} is unknown and is ignored; "
        f"the nearest is {spellings[nearest[0]]}"
    )
