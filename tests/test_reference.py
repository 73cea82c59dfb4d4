"""docs/reference.md, which `python -m tests.test_reference` writes from the docstrings."""

import enum
import inspect
import re
from pathlib import Path

import attrs

import txrocket
from tests.test_public_surface import signature
from txrocket import client, otel, prometheus

PAGE = Path(__file__).parent.parent / "docs" / "reference.md"
MISSING = "UNDOCUMENTED"
INTRODUCTION = """\
# Reference of the Python client

[client.md](client.md) shows how to use these. The clients are described as `txrocket.client` has
them. Those of `txrocket.blocking` and `txrocket.aio` have the same methods and options, but for
`reactor`; they block or are coroutines where these return a Deferred.

This page is made from the docstrings, by `python -m tests.test_reference`.
"""


def is_error(value):
    return inspect.isclass(value) and issubclass(value, BaseException)


def sections():
    def public(module):
        return [(module.__name__, name, getattr(module, name)) for name in module.__all__]

    values = public(txrocket)
    return {
        "Clients": public(client),
        "Values": [each for each in values if not is_error(each[2])],
        "Errors": [each for each in values if is_error(each[2])],
        "Monitoring": public(otel) + public(prometheus),
    }


def read_docstring(owner):
    """Its paragraphs, and by name what its `Args:` say."""
    prose, _, rest = inspect.cleandoc(owner.__doc__ or "").partition("Args:\n")
    listed, _, after = rest.partition("\n\n")
    entries = re.findall(r"(?m)^ {4}\*{0,2}(\w+): (.*(?:\n {8}.*)*)", listed)
    return f"{prose}{after}".strip(), {name: " ".join(text.split()) for name, text in entries}


def ours(kind):
    return [base for base in kind.__mro__ if base.__module__.startswith("txrocket")]


def parameters_of(function):
    return {n: p for n, p in inspect.signature(function).parameters.items() if n != "self"}


def default_of(parameter):
    default = parameter.default
    if default is parameter.empty or default is attrs.NOTHING:
        return ""
    return f"`{default.__name__ if inspect.isroutine(default) else repr(default)}`"


def table(heading, defaults, meanings):
    columns = {heading: [f"`{name}`" for name in defaults], "Default": list(defaults.values())}
    columns["Meaning"] = [meanings.get(name, MISSING).replace("|", r"\|") for name in defaults]
    if not (columns := {title: cells for title, cells in columns.items() if any(cells)}):
        return ""
    rows = [columns, ["---"] * len(columns), *zip(*columns.values(), strict=True)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def of_function(title, function):
    prose, meanings = read_docstring(function)
    listed = [f"- `{name}`: {meanings.get(name, MISSING)}" for name in parameters_of(function)]
    return [f"**`{title}{signature(function)}`**", prose or MISSING, "\n".join(listed)]


def of_member(kind, name):
    """A method that overrides another may leave its docstring to that one."""
    versions = [vars(base)[name] for base in ours(kind) if name in vars(base)]
    if inspect.isroutine(value := getattr(kind, name)):
        return of_function(name, next((each for each in versions if each.__doc__), value))
    is_property = isinstance(value, property)
    prose = is_property and next(filter(None, (read_docstring(each)[0] for each in versions)), "")
    return [f"**`{name}`**", prose or MISSING]


def of_class(kind):
    meanings = {k: v for base in reversed(ours(kind)) for k, v in read_docstring(base)[1].items()}
    bases = [kind] if is_error(kind) else ours(kind)
    members = sorted({name for base in bases for name in vars(base) if name[0] != "_"})
    has_own_arguments = any(
        "__init__" in vars(base) or "_fields" in vars(base) for base in ours(kind)
    )
    if issubclass(kind, enum.Enum):
        heading, defaults = "Member", dict.fromkeys(kind.__members__, "")
    elif has_own_arguments and kind is not txrocket.ReceivedMessage:
        heading = "Argument" if is_error(kind) or hasattr(kind, "start") else "Field"
        defaults = {name: default_of(each) for name, each in parameters_of(kind).items()}
    else:
        heading, defaults = "Field", {}
    defaults |= {name: "" for name in members if name in meanings and name not in defaults}
    parent = f"Derived from `{kind.__base__.__name__}`. " if is_error(kind) else ""
    parts = [parent + (read_docstring(kind)[0] or MISSING), table(heading, defaults, meanings)]
    return parts + [part for n in members if n not in defaults for part in of_member(kind, n)]


def page():
    parts = [INTRODUCTION.strip()]
    for title, entries in sections().items():
        parts.append(f"## {title}")
        for module, name, value in entries:
            parts.append(f"### {module}.{name}")
            parts += of_class(value) if inspect.isclass(value) else of_function(name, value)
    return "\n\n".join(filter(None, parts)) + "\n"


def test_everything_public_is_described():
    lines = page().splitlines()
    assert not [lines[at - 2 : at + 1] for at, line in enumerate(lines) if MISSING in line]


def test_the_page_is_as_the_docstrings_are():
    assert PAGE.read_text() == page()


if __name__ == "__main__":
    PAGE.write_text(page())
