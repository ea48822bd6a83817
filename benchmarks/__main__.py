"""Run the benchmarks and print their tables as Markdown. A part is a module with `generate_tables()`."""

import sys
import time
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from .harness import describe_hardware

PARTS = ("removal", "synthesis", "video", "interfaces", "features", "comfyui", "gimp", "training_data")


def main(
    parts: Annotated[
        list[str] | None, typer.Argument(description=f"Any of {', '.join(PARTS)}. By default, all.")
    ] = None,
    photo: Annotated[Path | None, typer.Option(description="A real photo of a screen, for the part `removal`.")] = None,
) -> None:
    if unknown_parts := set(parts or ()) - set(PARTS):
        raise typer.BadParameter(f"each part must be one of {', '.join(PARTS)}, got {min(unknown_parts)}")
    print(f"Measured on {describe_hardware()}.\n", flush=True)
    for part in parts or PARTS:
        start = time.perf_counter()
        arguments = [photo] if part == "removal" else []
        for table in import_module(f".{part}", __package__).generate_tables(*arguments):
            print(table, flush=True)
        print(f"({part} took {time.perf_counter() - start:.0f} s)", file=sys.stderr)


typer.run(main)
