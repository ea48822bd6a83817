"""The client and the worker, as real processes."""

import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moirekit.gimp_plugin.filters import compute_compatibility_hash
from moirekit.gimp_plugin.host import client, protocol
from moirekit.gimp_plugin.host.client import WORKER_ARGUMENTS, PluginError, Worker

from .samples import assert_filtered
from .test_rendering import DEFAULTS, PHOTO

AREA = [0, 0, 96, 64]
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and runs shell scripts")


def start_worker(python=sys.executable, compatibility_hash=None):
    worker = Worker(
        {
            "python": str(python),
            "environment": {},
            "compatibility_hash": compatibility_hash or compute_compatibility_hash(),
        }
    )
    worker.start()
    worker.open_layer(
        {"width": 96, "height": 64, "format": "R'G'B' u8", "active_channels": [True] * 3}, [PHOTO.tobytes()]
    )
    return worker


def render_add(worker, **values):
    _, blocks = worker.wait_for_result(worker.request_render("add", DEFAULTS["add"] | values, AREA), lambda _: None)
    return np.frombuffer(blocks[0], np.uint8).reshape(PHOTO.shape)


@settings(derandomize=True, max_examples=30)
@given(st.dictionaries(st.text(), st.text()), st.lists(st.binary()), st.data())
def test_message_round_trips_and_truncation_raises_eof(header, blocks, data):
    stream = io.BytesIO()
    protocol.write_message(stream, header, blocks)
    assert protocol.read_message(io.BytesIO(stream.getvalue())) == (header, blocks)
    with pytest.raises(EOFError):
        protocol.read_message(io.BytesIO(stream.getvalue()[: data.draw(st.integers(0, stream.tell() - 1))]))


def test_recorded_environment_crosses_flatpak_spawn(tmp_path, monkeypatch):
    scripts = {
        # Like flatpak-spawn, this passes the command only the variables that --env options give.
        "flatpak-spawn": 'shift 2; exec env -i "${@#--env=}"',
        "python": 'echo "$HF_HOME,$XDG_CACHE_HOME" >&2; exit 1',
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("XDG_CACHE_HOME", "/sandbox/cache")
    monkeypatch.setattr(client, "open", lambda _: io.StringIO("org.freedesktop.Flatpak=talk"), raising=False)
    environment = {"HF_HOME": "/data/hub models", "XDG_CACHE_HOME": "/data/cache"}
    with Worker(
        {
            "python": str(tmp_path / "python"),
            "environment": environment,
            "compatibility_hash": compute_compatibility_hash(),
        }
    ) as worker:
        worker.start()
        with pytest.raises(PluginError, match="stopped: /data/hub models,/data/cache"):
            worker.receive_reply(30)


def test_worker_serves_multiple_requests_and_exits_on_close(tmp_path, monkeypatch):
    # GIMP's bundles set PYTHONHOME, and the working directory can contain the plug-in's moirekit.py.
    monkeypatch.setenv("PYTHONHOME", str(tmp_path))
    (tmp_path / "moirekit.py").write_text("raise SystemExit('the wrong moirekit')")
    monkeypatch.chdir(tmp_path)
    with start_worker() as worker:
        for seed in range(1, 6):
            last_request_id = worker.request_render("add", DEFAULTS["add"] | {"seed": seed}, AREA)
        assert worker.receive_reply(120)[0]["id"] == last_request_id, "superseded requests get no reply"
        with pytest.raises(PluginError, match="band_size must be from"):
            render_add(worker, band_size=0.0)
        assert_filtered(render_add(worker, seed=9), "add", {"seed": 9}, PHOTO, False)

        process = Path(f"/proc/{worker._process.pid}")
        assert not [file for file in (process / "fd").iterdir() if file.readlink().name.startswith("socket:")]
    assert not process.exists()


def test_worker_exits_when_stdin_closes():
    """GIMP's Cancel button kills the plug-in, which closes stdin, possibly before torch is imported."""
    assert (
        subprocess.run(
            [sys.executable, *WORKER_ARGUMENTS, compute_compatibility_hash()], input=b"", timeout=60
        ).returncode
        == 0
    )


def test_incompatible_plugin_gets_reinstall_hint():
    with (
        start_worker(compatibility_hash="0123") as worker,
        pytest.raises(PluginError, match="another version.*moirekit install gimp"),
    ):
        render_add(worker)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (
            "echo 'Traceback\nNo module named torch' >&2; exit 1",
            "stopped: No module named torch. Run `moirekit install",
        ),
        ("exit 3", "exit status 3"),
        ("kill -9 $$", "signal 9. If memory ran out"),
        ("echo Welcome; exec sleep 600", "wrote output that is not a valid reply"),
    ],
)
def test_worker_failure_message_names_cause(tmp_path, script, message):
    (python := tmp_path / "python").write_text(f"#!/bin/sh\n{script}\n")
    python.chmod(0o755)
    with start_worker(python) as worker, pytest.raises(PluginError, match=message):
        render_add(worker)


@pytest.mark.parametrize("recorded", [{}, {"XDG_CACHE_HOME": "/users/own"}])
def test_worker_uses_recorded_cache_directory(tmp_path, monkeypatch, recorded):
    monkeypatch.setenv("XDG_CACHE_HOME", "/gimps/own")
    (python := tmp_path / "python").write_text('#!/bin/sh\necho "cache=$XDG_CACHE_HOME;" >&2')
    python.chmod(0o755)
    with Worker({"python": str(python), "environment": recorded, "compatibility_hash": ""}) as worker:
        worker.start()
        with pytest.raises(PluginError, match=f"cache={recorded.get('XDG_CACHE_HOME', '')};"):
            worker.receive_reply(30)
