"""The command line. Commands parse, call the library and print; they import it only when they run."""

import atexit
import errno
import gc
import io
import os
import signal
import sys
import traceback
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from allocsight import __version__
from allocsight.cli import analyze, calls, diff, doctor, history, profile, rules, run, scrub, servers, trial
from allocsight.cli.console import warn
from allocsight.errors import AllocsightError

CLOSED_PIPE = 141  # what a shell reports for SIGPIPE; 1 would read as a failed --fail-on
_ENDING_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP", "SIGQUIT")]
_received: list[int] = []


class Commands(TyperGroup):
    """Turns an expected failure into one message and an exit status."""

    def invoke(self, ctx: Any) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                if _received:  # SQLite turns an exception in a callback into an error of its own
                    sys.exit(128 + _received[0])
                sys.stdout.flush()
        except AllocsightError as error:
            warn(str(error))
            raise typer.Exit(error.exit_status) from None


def _drop_unwritten_output() -> None:
    """Python flushes once more at exit, and would report the same error."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


app = typer.Typer(
    cls=Commands,
    name="allocsight",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # importing rich would double the time that --help takes
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

app.command(context_settings={"allow_interspersed_args": False})(run.run)
app.command("try", context_settings={"allow_interspersed_args": False})(trial.trial)
app.command(context_settings={"allow_interspersed_args": False})(servers.launch)
app.command()(servers.snapshot)
app.command()(analyze.analyze)
app.command()(calls.calls)
app.command()(diff.diff)
app.command()(rules.rules)
app.command()(profile.profile)
app.command()(history.history)
app.command()(scrub.scrub)
app.command()(doctor.doctor)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"allocsight {__version__}")
        raise typer.Exit


@app.callback()
def allocsight(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find the cudaMalloc and cudaFree calls you did not know you were making, and what they cost."""


def _unwind(number: int, _frame: object) -> None:
    """Exits as Ctrl-C does, so that child processes end and temporary copies of a trace are removed."""
    if not _received:  # a second signal must not interrupt that
        _received.append(number)
        sys.exit(128 + number)


def _open_closed_streams() -> None:
    """After `>&-`, the next file to be opened would become standard output."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    sys.stdout = sys.stdout or os.fdopen(os.dup(descriptor), "w")
    sys.stderr = sys.stderr or os.fdopen(os.dup(descriptor), "w")
    os.close(descriptor)


def main() -> None:
    # Looking for cycles among pandas's objects, as it loads and at exit, is a fifth of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    _open_closed_streams()
    for number in _ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _unwind)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # an ASCII terminal must not crash on "µs"
    try:
        app(prog_name="allocsight")
    except (SystemExit, BrokenPipeError) as ending:  # Typer turns most broken pipes into exit status 1
        if not any(isinstance(error, BrokenPipeError) for error in (ending, ending.__context__)):
            raise
        _drop_unwritten_output()
        sys.exit(CLOSED_PIPE)
    except Exception as error:
        try:
            _explain(error)
        finally:  # standard error may be on the full disk too
            sys.exit(AllocsightError.exit_status)  # Python's own 1 would read as a failed --fail-on


def _explain(error: Exception) -> None:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        _drop_unwritten_output()
        warn(f"Cannot write: {error.strerror}. Make room, or send the output elsewhere.")
    else:
        traceback.print_exception(error)
        warn("This is an unexpected error. Please report it, with the lines above.")
