"""The `txrocket` command."""

import click

from txrocket import __version__
from txrocket.cli.store import store
from txrocket.cli.up import up
from txrocket.cli.worker import supervised_broker


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="txrocket")
def main() -> None:
    """RocketMQ 4.x in Python."""


main.add_command(store)
main.add_command(supervised_broker)
main.add_command(up)
