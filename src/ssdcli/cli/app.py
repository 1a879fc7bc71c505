"""The entry point: gathers the commands, and turns errors into one line and an exit code."""

import io
import sys
from typing import Annotated

import typer

from ssdcli.cli import check, detect, evaluate, export, priors, train
from ssdcli.cli.parsing import Command, Group
from ssdcli.cli.terminal import note
from ssdcli.core.errors import SsdError, Stopped, UsageError, user_errors
from ssdcli.core.parameter_names import use_flag_names

app = typer.Typer(cls=Group, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
COMMANDS = {
    "train": train,
    "eval": evaluate,
    "detect": detect,
    "export": export,
    "priors": priors,
    "check": check,
}
for name, module in COMMANDS.items():
    app.command(name, cls=Command)(module.command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"ssd {version('ssdcli')}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.", metavar="")
    ] = False,
) -> None:
    """Train, score, run and export SSD object detectors."""


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class name must not crash a cp1252 console
    try:
        with user_errors(), use_flag_names():
            app(arguments, prog_name="ssd")
    except Stopped as stop:
        note(str(stop), "yellow")
        sys.exit(1)
    except SsdError as error:
        note(f"Error: {error}", "red")
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except SystemExit as end:
        if end.code != 130:  # Typer's code for Ctrl-C
            raise
        note("Stopped.", "yellow")
        sys.exit(1)
