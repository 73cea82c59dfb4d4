"""All that programs may rely on, against public_surface.txt.

Lines may be added to that file, with `python -m tests.test_public_surface`. One may change only
so that every use of the old line still works, as by a further optional parameter.
"""

import enum
import importlib
import inspect
from pathlib import Path

import click

from txrocket.broker.config import BrokerConfig
from txrocket.broker.tap import Options as BrokerOptions
from txrocket.cli import main
from txrocket.console.metrics import GAUGES
from txrocket.console.routes import ROUTES
from txrocket.namesrv.config import NameServerConfig
from txrocket.namesrv.tap import Options as NameServerOptions
from txrocket.testing._control import Control

PINNED = Path(__file__).with_name("public_surface.txt")
ONLY_GIVEN_OUT = {"ReceivedMessage", "Fault", "Faults"}  # programs do not construct these
MODULES = [
    "txrocket",
    *(
        f"txrocket.{n}"
        for n in ("client", "aio", "blocking", "compat", "otel", "prometheus", "testing")
    ),
]


def signature(function):
    def shown(parameter):
        default = parameter.default
        default = (
            _Named(default.__name__)
            if callable(default) and default is not parameter.empty
            else default
        )
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([shown(each) for each in parameters if each.name != "self"]))


class _Named(str):
    __repr__ = str.__str__


def of_class(name, kind):
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value!r}" for member in kind)
        return
    if issubclass(kind, BaseException):
        bases = (base.__name__ for base in kind.__mro__[1:] if not base.__name__.startswith("_"))
        yield f"{name} is a {', '.join(list(bases)[:-2])}"
    else:
        yield name if kind.__name__ in ONLY_GIVEN_OUT else name + signature(kind)
    ours = [base for base in kind.__mro__ if base.__module__.startswith("txrocket")]
    for member in sorted({each for base in ours for each in vars(base) if each[0] != "_"}):
        value = getattr(kind, member)
        yield f"{name}.{member}{signature(value) if inspect.isroutine(value) else ''}"


def of_command(name, command):
    for parameter in command.params:
        yield f"{name} {'/'.join(parameter.opts)}{' (required)' * parameter.required}"
    if isinstance(command, click.Group):
        for word in command.list_commands(None):
            if not (inner := command.get_command(None, word)).hidden:
                yield from of_command(f"{name} {word}", inner)


def surface():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, name = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(value):
                yield from of_class(name, value)
            else:
                yield name + (signature(value) if callable(value) else "")
    yield from of_command("txrocket", main)
    for role, options, config in [
        ("namesrv", NameServerOptions(), NameServerConfig),
        ("broker", BrokerOptions(), BrokerConfig),
    ]:
        yield from (f"twistd rocket-{role} --{flag}" for flag in sorted(options.longOpt))
        yield from (f"{role} key {key}" for key in sorted(config.fields_by_key()))
    for route, (shape, _) in Control(None, None).routes.items():
        yield f"control {route} {' '.join(shape.__struct_fields__)}".strip()
    yield from (f"console {route}" for route in ROUTES)
    yield from (f"metric rocketmq_{name} {labels}" for name, (labels, _) in GAUGES.items())


def test_it_is_as_pinned():
    assert list(surface()) == PINNED.read_text().splitlines()


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
