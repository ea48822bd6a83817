"""`moirekit export`."""

from pathlib import Path
from typing import Annotated

import typer

from ...core.errors import MoirekitError, wrap_file_errors
from ..console import print_message
from ..options import OverwriteOption, create_model_option


def run_export_command(
    *,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.onnx", description="The file to write.")],
    model: Annotated[str | None, create_model_option("The remover.")] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Export a remover's network as ONNX, for chaiNNer, VapourSynth and other applications.

    The file has one input and one output: float32 RGB in [0, 1], N×3×H×W of any size. It is verified against torch.
    """
    from ...core.io.atomic import check_overwrite, format_write_error, write_atomically

    if output.suffix.lower() != ".onnx":
        raise MoirekitError(f"--output must end in .onnx, got {output}")
    check_overwrite(output, overwrite=overwrite)

    from ...core.models.export import export_onnx, list_omitted_stages
    from ...core.models.loader import load_model

    remover = load_model(model, "remover")
    print_message(f"Exporting {remover.name}. This can take a minute.")
    serialized, error = export_onnx(remover)
    with wrap_file_errors(output, (OSError,), format_write_error):
        output.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(output) as temp_path:
            temp_path.write_bytes(serialized)
    print_message(f"Wrote {output}. Its output differs from torch's by at most {error:.1g}.")
    if stages := list_omitted_stages(remover):
        print_message(f"Unlike `moirekit remove`, it omits {' and '.join(stages)}.")
