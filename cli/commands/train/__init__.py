"""`moirekit train`: one subcommand per model kind."""

import typer

from .detector import run_train_detector_command
from .generator import run_train_generator_command
from .remover import run_train_remover_command
from .tone import run_train_tone_command

app = typer.Typer(no_args_is_help=True, description="Train a model, or resume a run.")
app.command("remover")(run_train_remover_command)
app.command("finder")(run_train_detector_command)
app.command("tone")(run_train_tone_command)
app.command("generator")(run_train_generator_command)
