"""The sample inputs of the example workflows."""

import logging
import shutil
from pathlib import Path

import folder_paths

_SAMPLE_DIRECTORY = Path(__file__).resolve().parents[1] / "example_workflows" / "samples"


def copy_sample_inputs() -> None:
    """Copy the samples to ComfyUI's input directory, the only one that Load Image lists. Overwrites nothing."""
    try:
        for sample in _SAMPLE_DIRECTORY.iterdir():
            if not (target := Path(folder_paths.get_input_directory(), sample.name)).exists():
                shutil.copyfile(sample, target)
    except OSError as error:
        logging.warning("moirekit: could not copy the example workflows' sample inputs: %s", error)
