"""The entry point of `moirekit`: subcommand registration, argument expansion and exit statuses."""

import gc
import io
import os.path
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from glob import glob
from typing import Annotated

import typer

from .. import __version__
from ..core.errors import MoirekitError, is_out_of_memory
from ..core.extras import report_missing_extras
from ..core.runtime import configure_torch_environment
from .commands import install, measure, train
from .commands.add import run_add_command
from .commands.blend import run_blend_command
from .commands.doctor import run_doctor_command
from .commands.evaluate import run_evaluate_command
from .commands.experiment import run_experiment_command
from .commands.export import run_export_command
from .commands.pattern import run_pattern_command
from .commands.pictures import run_pictures_command
from .commands.release import run_import_command, run_push_command
from .commands.remove import run_remove_command
from .commands.scan import run_scan_command
from .console import print_error, print_message

_GC_THRESHOLD = 20_000

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
app.command("remove")(run_remove_command)
app.command("scan")(run_scan_command)
app.command("add")(run_add_command)
app.command("blend")(run_blend_command)
app.command("pattern")(run_pattern_command)
app.command("doctor")(run_doctor_command)
app.command("pictures")(run_pictures_command)
app.command("evaluate")(run_evaluate_command)
app.command("experiment")(run_experiment_command)
app.command("import")(run_import_command)
app.command("export")(run_export_command)
app.command("push")(run_push_command)
app.add_typer(install.app, name="install")
app.add_typer(train.app, name="train")
app.add_typer(measure.app, name="measure")


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print_message(f"moirekit {__version__}")
        raise typer.Exit


@app.callback()
def _run_root_command(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, description="Show the version.")
    ] = False,
) -> None:
    """Remove moiré from photos and videos of screens, from scans and from fabric, and make realistic moiré."""


def run_cli(arguments: list[str] | None = None) -> int:
    """Run a command line in this process. An expected failure prints one line to stderr.

    Args:
        arguments: The arguments after the program name. By default `sys.argv[1:]`, with wildcards expanded on Windows,
            whose shells do not expand them.

    Returns:
        The exit status.
    """
    if arguments is None:
        arguments = expand_wildcards(sys.argv[1:]) if sys.platform == "win32" else sys.argv[1:]
    try:
        with report_missing_extras():
            app(arguments, prog_name="moirekit")
    except SystemExit as exit_request:
        return int(exit_request.code or 0)
    except MoirekitError as error:
        print_error(error)
    except OSError as error:
        print_error(f"{error.filename}: {error.strerror}" if error.filename else error)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        print_error("out of memory; close other programs, or use a smaller image or batch, or another device")
    return 1


@contextmanager
def reduce_gc_frequency() -> Iterator[None]:
    """Raise the garbage collector's threshold, and freeze all objects on exit. Wraps a whole process.

    Importing torch creates many long-lived objects. Scanning them during import and at exit takes longer than restoring
    a small image.
    """
    gc.set_threshold(_GC_THRESHOLD)
    try:
        yield
    finally:
        gc.freeze()


def main() -> None:
    # Raise KeyboardInterrupt on SIGTERM, so that partially written files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    configure_torch_environment()
    with reduce_gc_frequency():
        sys.exit(run_cli())


def expand_wildcards(arguments: list[str]) -> list[str]:
    """Expand `~`, `*`, `**` and `?` in each argument. A pattern that matches no file is returned unchanged.

    Typer's own expansion reads `photo[1].jpg` as a character class, which matches `photo1.jpg`, and substitutes
    `$NAME`. Brackets and `$` are valid in Windows file names, so they are literal here; `*` and `?` are not valid.
    """
    expanded = []
    for argument in arguments:
        # A name such as `~draft.jpg` is a file, not another user's home directory.
        path = os.path.expanduser(argument) if argument[:2] in ("~", "~/", "~\\") else argument  # noqa: PTH111
        has_wildcard = "*" in path or "?" in path
        matches = glob(path.replace("[", "[[]"), recursive=True) if has_wildcard else []  # noqa: PTH207
        expanded += sorted(matches) or [path]
    return expanded
