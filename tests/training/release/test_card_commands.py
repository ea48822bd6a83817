"""The training commands that model cards record."""

import typer

from moirekit.cli.main import app
from moirekit.training.release.cards import redact_command


def test_no_training_flag_consumes_the_next_option():
    commands = typer.main.get_command(app).commands["train"].commands.values()
    flags = {option.opts[0] for command in commands for option in command.params if getattr(option, "is_flag", False)}
    assert "--smoothing" in flags
    for flag in flags:
        command = f"moirekit train remover {flag} --seed 3"
        assert redact_command(command) == command
