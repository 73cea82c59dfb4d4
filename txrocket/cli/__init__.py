"""The `txrocket` command."""

import importlib
from typing import Final

import click

from txrocket import __version__
from txrocket.runtime.platforms import SYSTEM

# Each command's module and name there. Only the one that is run is imported.
_COMMANDS: Final = {
    "up": "up:up",
    "console": "console:console",
    "send": "messages:send",
    "tail": "messages:tail",
    "message": "messages:message",
    "explain": "diagnosis:explain",
    "lag": "diagnosis:lag",
    "doctor": "diagnosis:doctor",
    "cluster": "diagnosis:cluster",
    "replicas": "replicas:replicas",
    "switchover": "replicas:switchover",
    "bench": "diagnosis:bench",
    "topic": "topics:topic",
    "group": "groups:group",
    "timers": "waiting:timers",
    "dlq": "waiting:dlq",
    "backlog": "backlog:backlog",
    "export": "transfer:export",
    "import": "transfer:import_",
    "replay": "transfer:replay",
    "store": "store:store",
    "backup": "backups:backup",
    "restore": "backups:restore",
    "completion": "completion:completion",
    "supervised-broker": "worker:supervised_broker",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, _, name = _COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{module}"), name)
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="txrocket")
def main() -> None:
    """RocketMQ in Python.

    Every command but up, store, backup and restore also works on Apache's clusters.
    """
    SYSTEM.print_any_text()
