"""A non-blocking client for the worker process, with diagnostics for its failures."""

import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import threading

try:
    import queue
except ImportError:
    import Queue as queue

if __package__:  # `moirekit doctor` uses this client too.
    from . import protocol
else:
    import protocol

SETTINGS_FILE = "moirekit-settings.json"
# Not -I, which would hide a moirekit installed with `pip install --user`.
WORKER_ARGUMENTS = ["-E", "-c", "import sys; del sys.path[0]; from moirekit.gimp_plugin.worker import main; main()"]
REINSTALL_HINT = (
    "Run `moirekit install gimp` again, from a Python that has moirekit, and check it with `moirekit doctor`."
)
# Python 2.7's subprocess and fcntl modules do not define these two constants.
CREATE_NO_WINDOW = 0x08000000
F_SETPIPE_SZ = 1031
PIPE_BUFFER_BYTES = 2**20
POLL_INTERVAL_SECONDS = 0.2


class PluginError(Exception):
    """An error to show to the user. `text` states the cause and how to fix it."""

    def __init__(self, text):
        self.text = text
        Exception.__init__(self, to_native_str(text))


def to_native_str(text):
    """Return `text` as the native str type, which on Python 2 means UTF-8 bytes."""
    return text if isinstance(text, str) else text.encode("utf-8")


def load_settings():
    """Return the installer's settings: the worker's interpreter and environment, the filters, and their hash."""
    with io.open(os.path.join(os.path.dirname(os.path.abspath(__file__)), SETTINGS_FILE), encoding="ascii") as file:
        return json.load(file)


class Worker(object):
    """A worker process. It exits on `close`, or when this process dies and the worker's stdin closes.

    `on_reply` is called from a background thread whenever `receive_reply` has a reply available.
    """

    def __init__(self, settings):
        self.on_reply = lambda: None
        self._settings = settings
        self._process = None
        self._last_request_id = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def start(self):
        """Start the process, unless it is running."""
        if self._process and self._process.poll() is None:
            return
        self.close()
        python = self._settings["python"]
        # Drop variables that GIMP's bundles point at their own Python, libraries and cache (which lacks the Hub token).
        excluded_prefixes = ("PYTHON", "LD_", "DYLD_", "XDG_CACHE_HOME")
        environment = {name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)}
        for name, value in self._settings["environment"].items():
            environment.setdefault(to_native_str(name), _encode_path(value))
        launcher = _get_launcher_command()
        if launcher:
            # flatpak-spawn does not forward its environment. It gets the recorded values, not the sandbox's own.
            recorded = sorted(self._settings["environment"].items())
            launcher += ["--env=%s=%s" % (to_native_str(name), _encode_path(value)) for name, value in recorded]
        options = {"creationflags": CREATE_NO_WINDOW} if os.name == "nt" else {"close_fds": True}
        self._stderr_file = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                launcher + [_encode_path(python)] + WORKER_ARGUMENTS + [str(self._settings["compatibility_hash"])],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr_file,
                bufsize=-1,
                env=environment,
                **options
            )  # fmt: skip
        except OSError as error:
            self._stderr_file.close()
            cause = "moirekit's Python, %s, cannot be started (%s). " % (to_native_str(python), error.strerror)
            raise PluginError(cause + _get_recovery_hint())
        self._requests, self._replies = queue.Queue(), queue.Queue()
        self._threads = [threading.Thread(target=self._write_requests), threading.Thread(target=self._read_replies)]
        for pipe, thread in zip((self._process.stdin, self._process.stdout), self._threads):
            _enlarge_pipe_buffer(pipe)
            thread.daemon = True
            thread.start()

    def open_layer(self, description, blocks):
        """Send the layer for subsequent renders. See `protocol` for `description` and `blocks`."""
        self._requests.put(({"open": description}, blocks))

    def request_render(self, filter_name, values, area, size=None, show_mask=False):
        """Queue a render request.

        Args:
            filter_name: The filter's name in the settings.
            values: Parameter values by name.
            area: [x, y, width, height] in layer coordinates.
            size: [width, height] of a preview, or None for the final result.
            show_mask: Whether to tint the screen mask instead of showing the result.

        Returns:
            The request id, which the replies repeat.
        """
        self._last_request_id += 1
        request = {
            "filter_name": filter_name,
            "values": values,
            "area": area,
            "size": size or area[2:],
            "is_preview": bool(size),
            "show_mask": show_mask,
        }
        self._requests.put(({"render": request, "id": self._last_request_id}, ()))
        return self._last_request_id

    def receive_reply(self, timeout=0):
        """Return the next (header, blocks), or None after `timeout` seconds. Raises PluginError if the worker died."""
        try:
            reply = self._replies.get(timeout > 0, timeout)
        except queue.Empty:
            return None
        if isinstance(reply, Exception):
            raise PluginError(self._format_failure(reply))
        return reply

    def wait_for_result(self, request_id, report_progress):
        """Block until the final reply to `request_id` arrives, and return its (header, blocks).

        `report_progress` receives a fraction in [0, 1], or None until the worker first reports progress.
        """
        has_started = False
        while True:
            header, blocks = self.receive_reply(POLL_INTERVAL_SECONDS) or ({}, ())
            if header.get("id") != request_id:
                if not has_started:
                    report_progress(None)
            elif "error" in header:
                raise PluginError(header["error"])
            elif "progress" in header:
                has_started = True
                report_progress(header["progress"])
            elif not header.get("is_draft"):
                return header, blocks

    def close(self):
        if not self._process:
            return
        self._requests.put(None)
        self._kill()
        for thread in self._threads:
            thread.join()
        self._process.stdout.close()
        self._stderr_file.close()
        self._process = None

    def _kill(self):
        with _suppress_os_errors():
            self._process.kill()
        self._process.wait()

    def _write_requests(self):
        # If the worker has exited, the reader thread reports it.
        with _suppress_os_errors(), self._process.stdin as pipe:
            for header, blocks in iter(self._requests.get, None):
                protocol.write_message(pipe, header, blocks)

    def _read_replies(self):
        try:
            while True:
                self._replies.put(protocol.read_message(self._process.stdout))
                self.on_reply()
        except (EOFError, ValueError, TypeError) as error:
            self._replies.put(error)
            self.on_reply()

    def _format_failure(self, error):
        if not isinstance(error, EOFError):
            self._kill()
            return "moirekit's worker (%s) wrote output that is not a valid reply. %s" % (
                self._settings["python"],
                _get_recovery_hint(),
            )
        exit_status = self._process.wait()
        self._stderr_file.seek(0)
        log_lines = self._stderr_file.read().decode("utf-8", "replace").strip().splitlines()
        if exit_status < 0:
            return (
                "moirekit's worker was ended by signal %d. If memory ran out, close other programs or scale the layer "
                "down, and try again. Otherwise run `moirekit doctor`." % -exit_status
            )
        cause = log_lines[-1].rstrip(".") if log_lines else "exit status %d" % exit_status
        return "moirekit's worker (%s) stopped: %s. %s" % (self._settings["python"], cause, _get_recovery_hint())


@contextlib.contextmanager
def _suppress_os_errors():
    try:
        yield
    except EnvironmentError:
        pass


def _encode_path(path):
    return path.encode("mbcs") if os.name == "nt" and not isinstance(path, str) else to_native_str(path)


def _enlarge_pipe_buffer(pipe):
    """On Linux, enlarge the buffer of `pipe`: the worker reads infrequently while it imports torch."""
    if sys.platform.startswith("linux"):
        import fcntl

        with _suppress_os_errors():
            fcntl.fcntl(pipe, F_SETPIPE_SZ, PIPE_BUFFER_BYTES)


def _get_launcher_command():
    """Return the command prefix that runs a program outside GIMP's Flatpak sandbox, if the user has permitted that."""
    with _suppress_os_errors(), open("/.flatpak-info") as file:
        if "org.freedesktop.Flatpak=talk" in file.read():
            return ["flatpak-spawn", "--host", "--watch-bus"]
    return []


def _get_recovery_hint():
    if os.path.exists("/.flatpak-info") and not _get_launcher_command():
        return (
            "This GIMP is a Flatpak, which cannot use the system's Python. To let it run programs outside its "
            "sandbox, run `flatpak override --user --talk-name=org.freedesktop.Flatpak org.gimp.GIMP`."
        )
    if os.environ.get("SNAP_NAME") == "gimp":
        return (
            "This GIMP is a Snap, which can only run a Python in a non-hidden directory under your home directory. "
            + REINSTALL_HINT
        )
    return REINSTALL_HINT
