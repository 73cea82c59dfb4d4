"""Settings from variables: `TXROCKET_BROKER_NAME`, or `TXROCKET_ETCD_PASSWORD_FILE` for a file."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Final

from txrocket._errors import StartError
from txrocket.settings.schema import nearest
from txrocket.settings.sources import Entry
from txrocket.wire.errors import quoted

PREFIX: Final = "TXROCKET_"
MAX_VALUE_BYTES: Final = 64 * 1024

_FILE: Final = "_FILE"
_NOT_SETTINGS: Final = re.compile(r"TXROCKET_(PURE_PYTHON|REPOSITORY|CONSOLE_PASSWORD(_FILE)?)")
# What Kubernetes sets in every pod for a Service whose name begins with txrocket.
_SERVICE_LINK: Final = re.compile(
    r"\w*_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)(_\w+)?)="
    r"|\w*_PORT=(tcp|udp|sctp)://"
)
_WORD_BREAK: Final = re.compile(r"\.|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


def variable_of(key: str) -> str:
    return PREFIX + _WORD_BREAK.sub("_", key).upper()


def read_environment(variables: Mapping[str, str], keys: Iterable[str]) -> list[Entry]:
    """Letter case and underscores after the prefix mean nothing, as nobody can guess them all."""
    spellings = {_folded(key): key for key in keys}
    entries: list[Entry] = []
    names: dict[str, str] = {}  # by key
    for name in sorted(name for name in variables if name.startswith(PREFIX)):
        if _NOT_SETTINGS.fullmatch(name) or _SERVICE_LINK.match(f"{name}={variables[name]}"):
            continue
        stem = name.removeprefix(PREFIX)
        # tls.config.file is a key itself.
        is_file = stem.upper().endswith(_FILE) and _folded(stem) not in spellings
        folded = _folded(stem[: -len(_FILE)] if is_file else stem)
        if (key := spellings.get(folded)) is None:
            near = nearest(folded, spellings)
            hint = f"; the nearest is {variable_of(near)}{_FILE * is_file}" if near else ""
            warning = f"the variable {quoted(name)} is unknown and is ignored{hint}"
            entries.append(Entry("", "", name, warning=warning))
        elif names.setdefault(key, name) != name:
            entries.append(Entry(key, "", name, f"{names[key]} sets {key} too; remove one of them"))
        else:
            entries.append(_entry(key, name, variables[name], is_file))
    return entries


def read_secret(variables: Mapping[str, str], name: str) -> str | None:
    """From the variable, or from the file that its `_FILE` twin names. Raises StartError."""
    if (path := variables.get(name + _FILE)) is None:
        return variables.get(name)
    if name in variables:
        raise StartError(f"{name} and {name}{_FILE} are both set; remove one of them")
    try:
        return _read_value_file(path)
    except StartError as error:
        raise StartError(f"{name}{_FILE}: {error}") from None


def _folded(text: str) -> str:
    return re.sub(r"[_.]", "", text).lower()


def _entry(key: str, name: str, text: str, is_file: bool) -> Entry:
    try:
        text.encode()
        return Entry(key, _read_value_file(text) if is_file else text.strip(), name)
    except UnicodeError:
        return Entry(key, "", name, "its value is not UTF-8")
    except StartError as error:
        return Entry(key, "", name, str(error))


def _read_value_file(path: str) -> str:
    """No error shows the path, as the secret itself is easily given in its place."""
    if not path.strip():
        raise StartError("it is empty, but must name a file")
    try:
        with Path(path.strip()).open("rb") as file:
            content = file.read(MAX_VALUE_BYTES + 1)
    except OSError as error:
        raise StartError(f"cannot read the file that it names: {error.strerror}") from None
    if len(content) > MAX_VALUE_BYTES:
        raise StartError(f"its file is over {MAX_VALUE_BYTES} bytes, too large for one value")
    text = content.decode("utf-8-sig", "replace").strip()
    if "\ufffd" in text or "\0" in text:
        raise StartError("its file is not UTF-8 text (is it UTF-16?); save it as UTF-8")
    if not text:
        raise StartError("its file is empty")
    if "\n" in text or "\r" in text:
        raise StartError("its file has several lines, but must hold the value alone")
    return text
