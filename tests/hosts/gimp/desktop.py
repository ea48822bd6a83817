"""Drives GIMP 3's GUI on a virtual display with keyboard and mouse input."""

import os
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageGrab

from .host import TEST_DIRECTORY

SCREEN_SIZE = 1440, 900


def wait_until(condition, timeout_seconds=60):
    """Poll `condition` and return its first truthy value."""
    deadline = time.monotonic() + timeout_seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, (
            f"timed out waiting for the condition at line {condition.__code__.co_firstlineno}"
        )
        time.sleep(0.1)
    return found


@contextmanager
def open_desktop(gimp):
    work_directory = gimp.work_directory
    (work_directory / "profile/gimprc").write_text(
        '(check-updates no) (show-welcome-dialog no) (config-version "3.0.4")'
    )
    (work_directory / "profile/sessionrc").write_text(
        '(session-info "toplevel" (factory-entry "gimp-single-image-window") (position 0 0)'
        f" (size {SCREEN_SIZE[0]} {SCREEN_SIZE[1]}) (open-on-exit)) (single-window-mode yes) (show-tabs no)"
    )
    os.mkfifo(work_directory / "requests")
    options = ["-displayfd", "1", "-nolisten", "tcp", "-screen", "0", f"{SCREEN_SIZE[0]}x{SCREEN_SIZE[1]}x24"]
    with _run_process(["Xvfb", *options], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        display = ":" + server.stdout.readline().strip()
        code = f"import runpy; runpy.run_path({str(TEST_DIRECTORY / 'inside/probe.py')!r})"
        command = gimp.build_command(
            "gimp", "-n", "-s", "-d", "-f", "--batch-interpreter=python-fu-eval", "-b", code, DISPLAY=display
        )
        with (
            (work_directory / "log").open("w") as log,
            os.fdopen(os.open(work_directory / "requests", os.O_RDWR), "w", buffering=1) as requests,
            _run_process(command, stdout=log, stderr=log),
        ):
            yield Desktop(display, work_directory, requests)


@contextmanager
def _run_process(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


class Desktop:
    def __init__(self, display, work_directory, requests):
        self.display, self.work_directory, self._requests = display, work_directory, requests

    def open_image(self, photo):
        """Open the H×W×3 array `photo` as a new image."""
        Image.fromarray(photo).save(self.work_directory / "photo.png")
        self._shape = photo.shape
        self.call_probe("open_image")

    def call_probe(self, function):
        """Call `function` in inside/probe.py and return its bytes."""
        reply = self.work_directory / "reply"
        reply.unlink(missing_ok=True)
        print(function, file=self._requests)
        wait_until(lambda: reply.exists())
        return reply.read_bytes()

    def read_pixels(self):
        return np.frombuffer(self.call_probe("read_pixels"), np.uint8).reshape(self._shape)

    def run_xdotool(self, *arguments):
        command, environment = ["xdotool", *map(str, arguments)], os.environ | {"DISPLAY": self.display}
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60).stdout

    def find_window(self, title):
        return self.run_xdotool("search", "--onlyvisible", "--name", title).partition("\n")[0]

    def get_window_box(self, title):
        """Return a window's left, top, right and bottom coordinates."""
        lines = self.run_xdotool("getwindowgeometry", "--shell", self.find_window(title)).split()
        found = {name: int(number) for name, number in (line.split("=") for line in lines)}
        return found["X"], found["Y"], found["X"] + found["WIDTH"], found["Y"] + found["HEIGHT"]

    def press_keys(self, title, *keys):
        """Focus the window explicitly, since there is no window manager, and press `keys`."""
        self.run_xdotool("windowfocus", "--sync", wait_until(lambda: self.find_window(title)))
        for key in keys:
            time.sleep(0.3)
            self.run_xdotool("key", key)

    def click(self, x, y):
        self.run_xdotool("mousemove", x, y, "sleep", 0.3, "click", 1)

    def capture_screen(self, box=None):
        return np.asarray(ImageGrab.grab(box, xdisplay=self.display))

    def locate_pixels(self, pixels, search_box):
        """Return the screen box inside `search_box` that exactly matches `pixels`, or None."""
        screen, (height, width) = self.capture_screen(search_box), pixels.shape[:2]
        row = max(range(height), key=lambda y: len(set(pixels[y, :, 0])))  # The least likely to match by chance.
        for top in range(len(screen) - height):
            left = screen[top + row].tobytes().find(pixels[row].tobytes()) // 3
            if left >= 0 and np.array_equal(screen[top : top + height, left : left + width], pixels):
                return (
                    search_box[0] + left,
                    search_box[1] + top,
                    search_box[0] + left + width,
                    search_box[1] + top + height,
                )
        return None

    def list_worker_pids(self):
        """Return the process ids of this GIMP's workers."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                is_worker = b"gimp_plugin.worker" in (process / "cmdline").read_bytes()
                if is_worker and bytes(self.work_directory) in (process / "environ").read_bytes():
                    found.append(int(process.name))
        return found
