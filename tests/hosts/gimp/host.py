"""Runs the installed filters on test images in a real GIMP."""

import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from moirekit.gimp_plugin.install.installer import install_filters

TEST_DIRECTORY = Path(__file__).resolve().parent
HOSTS_DIRECTORY = Path(os.environ.get("MOIREKIT_HOSTS", Path.home() / ".cache/moirekit-hosts"))
# GimpPrecision: a sample type plus a curve. GIMP 2.10 has no "perceptual", and calls "non-linear" by that name.
PRECISION_TYPES = {"uint8": 100, "uint16": 200, "uint32": 300, "float16": 500, "float32": 600, "float64": 700}
PRECISION_CURVES = {"linear": 0, "non-linear": 50, "perceptual": 75}


@dataclass
class FilterCase:
    """An image of H×W×C `layers`, the top one first, and a filter to call on them all."""

    filter_name: str
    layers: list
    values: dict = field(default_factory=dict)
    curve: str = "non-linear"
    offsets: tuple = (0, 0)
    canvas: tuple | None = None  # By default, the first layer's size.
    ellipse: tuple | None = None  # The box of a feathered selection.
    preparation: str | None = None  # A step in `prepare_image` of inside/run_cases.py.
    worker_script: str | None = None  # Shell commands that replace the interpreter, available as "$python".


@dataclass
class Outcome:
    error: str | None
    seconds: float
    layer_tree: list  # Each layer's name, mode and children.
    remaining_worker_count: int
    layers: list
    selection: np.ndarray  # Covers the canvas.
    visible: np.ndarray  # The canvas as GIMP composites it.


class Gimp:
    """GIMP `version`, with its profile and home directory in `work_directory`."""

    def __init__(self, version, work_directory):
        subprocess.run([TEST_DIRECTORY / "setup.sh", version], check=True)
        self.version, self.work_directory, self.python = version, work_directory, work_directory / "python"
        # This Python needs the outer system's libraries.
        write_script(work_directory / "real-python", f'exec /usr/sbin/chroot /outer {shlex.quote(sys.executable)} "$@"')
        self.python.symlink_to("real-python")
        install_filters(work_directory / "profile/plug-ins", version, self.python)

    def build_command(self, *arguments, **environment):
        """Return the command line that runs `arguments` in GIMP's chroot."""
        profile = self.work_directory / "profile"
        mounted_directories = [TEST_DIRECTORY, self.work_directory, *Path("/tmp").glob(".X11-unix")]
        environment = {
            "PATH": "/usr/bin:/bin",
            "HOME": self.work_directory,
            "LANG": "C.UTF-8",
            "NO_AT_BRIDGE": 1,
            "GIMP3_DIRECTORY" if self.version == "3" else "GIMP2_DIRECTORY": profile,
            **{name: value for name, value in os.environ.items() if name == "OMP_NUM_THREADS"},
            **environment,
        }
        assignments = [f"{name}={value}" for name, value in environment.items()]
        enter = [TEST_DIRECTORY / "enter.sh", HOSTS_DIRECTORY / f"gimp-{self.version}", *mounted_directories, "--"]
        return [*enter, "env", "-i", "-C", self.work_directory, *assignments, *arguments]

    def run_batch(self, code, interpreter="python-fu-eval", **environment):
        """Run `code` in batch mode, and return what GIMP printed."""
        quit_command = "pdb.gimp_quit(1)" if interpreter == "python-fu-eval" else "(gimp-quit 1)"
        arguments = ["gimp-console", "-i", "-d", "-f", f"--batch-interpreter={interpreter}", "-b", code]
        command = self.build_command(
            *arguments, *(["--quit"] if self.version == "3" else ["-b", quit_command]), **environment
        )
        process = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=1200)
        return process.stdout.decode(errors="replace")

    def run(self, cases):
        """Run `cases` in one GIMP process and return their outcomes by name. GIMP's output is stored in `log`."""
        directory = self.work_directory / "cases"
        directory.mkdir(exist_ok=True)
        descriptions = [self._write_case(case, directory / name) for name, case in cases.items()]
        (directory / "cases.json").write_text(json.dumps(descriptions))
        script = TEST_DIRECTORY / "inside/run_cases.py"
        self.log = self.run_batch(f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')")
        assert "all cases ran" in self.log, self.log
        return {name: self._read_outcome(case, directory / name) for name, case in cases.items()}

    def _write_case(self, case, stem):
        for index, layer in enumerate(case.layers):
            layer.tofile(f"{stem}.{index}")
        worker_script = self.work_directory / "real-python"
        if case.worker_script is not None:
            worker_script = stem.with_suffix(".sh")
            if case.worker_script:
                write_script(
                    worker_script,
                    f"python={shlex.quote(str(self.work_directory / 'real-python'))}\n{case.worker_script}",
                )
        curve = "non-linear" if (case.curve, self.version) == ("perceptual", "2.10") else case.curve
        return vars(case) | {
            "stem": str(stem),
            "layers": [layer.shape for layer in case.layers],
            "canvas": case.canvas or case.layers[0].shape[1::-1],
            "precision": PRECISION_TYPES[case.layers[0].dtype.name] + PRECISION_CURVES[curve],
            "worker_script": str(worker_script),
        }

    def _read_outcome(self, case, stem):
        def read_pixels(suffix, *shape):
            path = Path(f"{stem}.{suffix}")
            pixels = np.fromfile(path, first_layer.dtype).reshape(*shape, -1) if path.exists() else None
            path.unlink(missing_ok=True)
            return pixels

        first_layer = case.layers[0]
        canvas = (case.canvas or first_layer.shape[1::-1])[::-1]
        return Outcome(
            **json.loads(stem.with_suffix(".json").read_text()),
            layers=[read_pixels(index, *layer.shape[:2]) for index, layer in enumerate(case.layers)],
            selection=read_pixels("selection", *canvas),
            visible=read_pixels("visible", *canvas),
        )


def write_script(path, commands):
    path.write_text(f"#!/bin/sh\n{commands}\n")
    path.chmod(0o755)
