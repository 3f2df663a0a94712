"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import logging
import sys
import warnings
from importlib import import_module

import typer

from amaranet.cli.signals import interruptible
from amaranet.errors import AmaranetError, AmaranetWarning, InputError

app = typer.Typer(
    help="An int8 CNN accelerator for FPGAs: compile a network, and run it on the simulated RTL.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_COMMANDS = (
    *("run", "compile", "check", "eval", "report", "debug", "inspect", "pack"),
    *("sweep", "verilog", "synth", "build", "doctor"),
)
for _name in _COMMANDS:
    _command = import_module(f"amaranet.cli.{_name}").command
    # The list of commands would otherwise cut each summary short.
    app.command(_name, short_help=_command.__doc__)(_command)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because a progress bar stands in for the stream while it shows.
        print(record.getMessage(), file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    log = logging.getLogger("amaranet")
    log.handlers, log.propagate = [_Notices()], False
    log.setLevel(logging.INFO)
    try:
        with interruptible(), warnings.catch_warnings():
            warnings.simplefilter("default", AmaranetWarning)
            warnings.showwarning = lambda message, *_, **__: log.warning("warning: %s", message)
            app(arguments, prog_name="amaranet")
    except AmaranetError as error:
        log.error("error: %s", error)
        sys.exit(2 if isinstance(error, InputError) else 1)
