"""`moirekit install`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from ..console import print_message

app = typer.Typer(description="Install the GIMP filters or the ComfyUI nodes.", no_args_is_help=True)

GimpOption = Annotated[
    Literal["3", "2.10"] | None, typer.Option(description="The GIMP version. By default, all detected.")
]
UninstallOption = Annotated[bool, typer.Option("--uninstall", description="Remove the installation.")]


@app.command("gimp")
def run_install_gimp_command(
    directory: Annotated[
        Path | None,
        typer.Option("--dir", metavar="PLUG_INS_DIR", description="GIMP's plug-ins directory, if it is not detected."),
    ] = None,
    gimp: GimpOption = None,
    python: Annotated[
        Path | None, typer.Option(metavar="PATH", description="The Python that runs the filters. By default, this one.")
    ] = None,
    uninstall: UninstallOption = False,
) -> None:
    """Install the filters for GIMP 3 or 2.10."""
    from ...gimp_plugin.install import installer as install

    for line in (
        install.uninstall_filters(directory, gimp) if uninstall else install.install_filters(directory, gimp, python)
    ):
        print_message(line)


@app.command("comfyui")
def run_install_comfyui_command(
    directory: Annotated[
        Path | None,
        typer.Option(
            "--dir", metavar="CUSTOM_NODES_DIR", description="ComfyUI's custom_nodes directory, if it is not detected."
        ),
    ] = None,
    python: Annotated[
        Path | None, typer.Option(metavar="PATH", description="ComfyUI's Python, if it is not detected.")
    ] = None,
    uninstall: UninstallOption = False,
) -> None:
    """Install the nodes for ComfyUI."""
    from ...comfy_nodes import install

    for line in install.uninstall_nodes(directory) if uninstall else install.install_nodes(directory, python):
        print_message(line)
