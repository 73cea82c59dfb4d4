"""Where settings come from: a conf file, or `--set KEY=VALUE`."""

import codecs
import re
from pathlib import Path
from typing import NamedTuple

from txrocket._errors import StartError

MAX_FILE_BYTES = 1024 * 1024

_PATH_LINE = re.compile(
    r"\s*[\w.]*(path|dir|home|checkpoint|abortfile|config\.file)\w*[\s=:]", re.IGNORECASE
)
_BACKSLASH = re.compile(r"\\([\\:=#! ]|u[0-9a-fA-F]{4})?")
# A comment, or a line with those that continue it.
_LOGICAL_LINE = re.compile(
    rb"[ \t]*[#!][^\r\n]*[\r\n]*|(?:[^\r\n\\]|\\[ \t]*\r?\n|\\[^\r\n]?)+(?:\r\n?|\n)?|[\r\n]"
)
_ENDED = re.compile(rb"(?<![\\\r])[\r\n]\n?\Z")
_UNDECODABLE = re.compile("[\udc80-\udcff]")


class Entry(NamedTuple):
    key: str
    text: str
    origin: str  # for messages, such as "broker.conf line 7"
    fault: str = ""  # why it cannot be read, which is told with the file's other faults
    warning: str = ""  # why it is ignored


def read_assignment(assignment: str) -> Entry:
    key, equals, text = assignment.partition("=")
    if not (equals and key.strip()):
        raise StartError(f"--set takes KEY=VALUE, not {assignment!r}")
    return Entry(key.strip(), text.strip(), "--set")


def read_conf_file(path: str) -> list[Entry]:
    """Java's properties syntax, forgiving what people add to it without meaning anything."""
    import javaproperties  # late: it costs a start without a conf file 20 ms

    lines = [_keep_path_backslashes(line) for line in _read_text(path).split("\n")]
    entries = []
    line_number = 1
    try:
        for element in javaproperties.parse("\n".join(lines)):
            origin = f"{path} line {line_number}"
            line_number += element.source.count("\n")
            if not isinstance(element, javaproperties.KeyValue):
                continue
            if _UNDECODABLE.search(element.source):
                fault = "this is not UTF-8; save the file as UTF-8"
                entries.append(Entry(element.key.strip(), "", origin, fault))
                continue
            # A pasted line may be indented, or split, by a space that Java takes for a letter.
            key, _, pasted_text = element.key.strip().partition("\xa0")
            text = f"{pasted_text.lstrip().removeprefix('=')} {element.value}".strip()
            if key and not key.startswith("#"):
                entries.append(Entry(key, text, origin))
    except javaproperties.InvalidUEscapeError as error:
        raise StartError(f"{path} line {line_number}: {error}; write \\\\ for \\") from None
    return entries


def _read_text(path: str) -> str:
    try:
        # Comments may be in any encoding, as they often are in GBK.
        with Path(path).open(encoding="utf-8-sig", errors="surrogateescape") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise StartError(f"cannot read {path}: {error.strerror}") from None
    if len(text) > MAX_FILE_BYTES:
        raise StartError(f"{path} is over {MAX_FILE_BYTES} bytes, too large for a conf file")
    if "\0" in text:
        raise StartError(f"{path} is not UTF-8 text (is it UTF-16?); save it as UTF-8")
    return text


def _keep_path_backslashes(line: str) -> str:
    r"""Java reads the \r and \n of D:\rocketmq\new as control characters. Nobody means that."""
    # A space after the backslash that continues a line is as invisible as any other at its end.
    line = line.rstrip()
    if not _PATH_LINE.match(line):
        return line
    return _BACKSLASH.sub(lambda match: match[0] if match[1] else "\\\\", line)


def with_values(texts: dict[str, str], content: bytes) -> bytes:
    """A conf file with these keys set. Every other byte stays, whatever its encoding."""
    mark = codecs.BOM_UTF8 * content.startswith(codecs.BOM_UTF8)
    newline = b"\r\n" if b"\r\n" in content else b"\n"
    wanted = {
        key.lower().encode(): f"{key}={text}".encode() + newline for key, text in texts.items()
    }
    absent, lines = dict(wanted), []
    for line in _LOGICAL_LINE.findall(content.removeprefix(mark)):
        key = re.split(rb"[\s=:]", line.replace(b"\xc2\xa0", b" ").strip())[0].lower()
        absent.pop(key, None)
        lines.append(wanted.get(key, line))
    kept = b"".join(lines)
    if absent and kept and not _ENDED.search(kept):
        kept += newline * (1 + kept.rstrip().endswith(b"\\"))
    return mark + kept + b"".join(absent.values())
