"""Declares which conf key feeds which field, applies entries, and writes a config back as text."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Final, NamedTuple, TypeVar

import attrs

from txrocket._errors import StartError
from txrocket.settings.sources import Entry
from txrocket.wire.errors import quoted

_T = TypeVar("_T")

_NEAR: Final = 0.8  # of difflib's measure: a letter or two in a key of usual length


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
    instead: str = ""  # what txrocket offers for the purpose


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

    @classmethod
    def known_keys(cls) -> list[str]:
        return [*cls.fields_by_key(), *cls.UNSUPPORTED, *cls.INERT]

    def apply(self, entries: Iterable[Entry]) -> None:
        """Take the entries' values, a later one over an earlier.

        Raises StartError with a line for each fault, and then also for each warning.
        """
        entries = list(entries)
        faults = [f"{entry.origin}: {entry.fault}" for entry in entries if entry.fault]
        self.warnings += [entry.warning for entry in entries if entry.warning]
        usable = {each.key.lower(): each for each in entries if not (each.fault or each.warning)}
        fields = self.fields_by_key()
        spellings = {key.lower(): key for key in self.known_keys()}
        for folded, entry in usable.items():
            key = spellings.get(folded)
            try:
                if key is None:
                    self.warnings.append(_describe_unknown(entry, spellings))
                elif key in fields:
                    setattr(self, fields[key].name, _parse(fields[key], entry))
                elif key in self.INERT:
                    self.inert_keys.append(key)
                else:
                    _check_is_off(key, entry, self.UNSUPPORTED[key])
            except StartError as fault:
                faults.append(str(fault))
        if faults := [*faults, *self.conflicts()]:
            raise StartError("\n".join([*faults, *self.warnings]))

    def conflicts(self) -> Iterator[str]:
        """What is wrong with the values taken together."""
        return iter(())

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


def _check_is_off(key: str, entry: Entry, lacking: Unsupported) -> None:
    if entry.text.lower() != lacking.off.lower():
        raise StartError(
            f"{entry.origin}: {key} is {quoted(entry.text)}, but txrocket does not have "
            f"{lacking.feature}; remove the key"
            + (f" or set it to {lacking.off}" if lacking.off else "")
            + (f", and use {lacking.instead}" if lacking.instead else "")
        )


def _parse(field: "attrs.Attribute[Any]", entry: Entry) -> object:
    is_secret = not field.repr
    if not is_secret and re.search(r"\$\{[\w.:-]+\}", entry.text):
        raise StartError(
            f"{entry.origin}: {field.metadata['key']} is {quoted(entry.text)}, "
            "but ${...} is not replaced in a setting; write the value out"
        )
    try:
        return field.metadata["parse"](entry.text)
    except ValueError as expected:
        hint = "; a comment needs a line of its own" if "#" in entry.text else ""
        raise StartError(
            f"{entry.origin}: {field.metadata['key']} is {quoted(entry.text)}, "
            f"but must be {expected}{hint}"
        ) from None


def nearest(folded: str, spellings: Mapping[str, str]) -> str | None:
    """The key that may have been meant. `spellings` has each under its folded form."""
    import difflib

    found = difflib.get_close_matches(folded[:100], spellings, n=1, cutoff=_NEAR)
    return spellings[found[0]] if found else None


def _describe_unknown(entry: Entry, spellings: dict[str, str]) -> str:
    near = nearest(entry.key.lower(), spellings)
    hint = f"; the nearest is {near}" if near else ""
    return f"{entry.origin}: the key {quoted(entry.key)} is unknown and is ignored{hint}"
