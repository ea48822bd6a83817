"""Starts a real ComfyUI and uses its HTTP and WebSocket API. The benchmark uses this too."""

import json
import os
import shutil
import socket
import subprocess
import time
import uuid
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from http.client import HTTPConnection
from pathlib import Path

import websocket

ROOT = Path(__file__).resolve().parents[3]
TIMEOUT_SECONDS = 600
FINAL_MESSAGE_TYPES = ("execution_success", "execution_error", "execution_interrupted")


@cache
def ensure_comfyui_installed():
    """Install ComfyUI if necessary, and return the directory that holds it and its virtual environment."""
    return Path(subprocess.check_output(Path(__file__).with_name("setup.sh"), text=True).strip())


def copy_checkout(target):
    """Copy the working tree's files that git does not ignore to `target`."""
    listing = subprocess.check_output(["git", "ls-files", "-z", "-co", "--exclude-standard"], cwd=ROOT, text=True)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(ROOT / name, target / name)
    return target


@dataclass
class Outcome:
    """A prompt's final message type (`status`), that message's data, and all messages received."""

    status: str
    details: dict
    messages: list

    def filter_messages(self, message_type):
        return [message["data"] for message in self.messages if message["type"] == message_type]


@dataclass
class Server:
    base_directory: Path
    port: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return (self.base_directory / "log.txt").read_text()

    def request(self, path, body=None):
        """GET, or POST if there is a body. The reply is parsed if it is JSON."""
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_SECONDS)) as connection:
            connection.request(*(("GET", path) if body is None else ("POST", path, json.dumps(body))))
            response = connection.getresponse()
            reply = response.read()
        assert response.status == 200, f"{path}: {response.status} {reply}"
        return json.loads(reply) if "json" in response.getheader("Content-Type", "") else reply

    def run(self, nodes, on_message=None):
        """Run `nodes`, which maps each id to (node class, inputs), to the end."""
        client_id, messages = uuid.uuid4().hex, []
        prompt = {name: {"class_type": class_type, "inputs": inputs} for name, (class_type, inputs) in nodes.items()}
        address = f"ws://127.0.0.1:{self.port}/ws?clientId={client_id}"
        with closing(websocket.create_connection(address, timeout=TIMEOUT_SECONDS, http_no_proxy=["*"])) as connection:
            connection.recv()  # The initial status message, which confirms that the client is registered.
            assert not self.request("/prompt", {"prompt": prompt, "client_id": client_id})["node_errors"]
            while not messages or messages[-1]["type"] not in FINAL_MESSAGE_TYPES:
                raw = connection.recv()
                messages.append({"type": "bytes", "data": raw} if isinstance(raw, bytes) else json.loads(raw))
                if on_message:
                    on_message(messages[-1])
        return Outcome(messages[-1]["type"], messages[-1]["data"], messages)


@contextmanager
def start_server(base_directory, *options, **environment):
    """Run ComfyUI on loopback, with custom_nodes, models, input and output in `base_directory`."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = Server(base_directory, listener.getsockname()[1])
    command = [
        ensure_comfyui_installed() / "venv/bin/python",
        "main.py",
        "--cpu",
        "--listen",
        "127.0.0.1",
        "--port",
        str(server.port),
    ]
    command += ["--disable-api-nodes", "--disable-auto-launch", "--database-url", "sqlite:///:memory:"]
    command += ["--base-directory", base_directory, *options]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "HF_"))}
    environment = inherited | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(base_directory / "hub"), **environment}
    with (base_directory / "log.txt").open("w") as log:
        process = subprocess.Popen(
            command, cwd=ensure_comfyui_installed() / "ComfyUI", env=environment, stdout=log, stderr=log
        )
    try:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while "To see the GUI go to" not in server.log:
            assert process.poll() is None and time.monotonic() < deadline, server.log
            time.sleep(0.1)
        yield server
    finally:
        process.kill()
        process.wait()
