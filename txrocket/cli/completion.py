"""`txrocket completion`."""

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a shell's completion script, as for: eval "$(txrocket completion bash)"."""
    if kind := get_completion_class(shell):
        click.echo(kind(context.find_root().command, {}, "txrocket", "_TXROCKET_COMPLETE").source())
