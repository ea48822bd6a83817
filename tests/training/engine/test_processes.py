"""Data-parallel training in two processes under `accelerate launch`."""

import json
import os
import socket
import subprocess
import sys

# Runs the CLI. Each process records its batches and final weights, and kills itself at the image index KILL_AT.
INSTRUMENTED_SCRIPT = """
import hashlib, json, os, signal
from moirekit.cli.main import main
from moirekit.training.tasks.remover.task import RemoverTask

def hash_tensors(tensors):
    return hashlib.sha256(b"".join(tensor.detach().numpy().tobytes() for tensor in tensors)).hexdigest()

def record_batch(task, count, seed, start, batch=RemoverTask.batch):
    if start >= int(os.environ["KILL_AT"]):
        os.kill(os.getpid(), signal.SIGKILL)
    record["task"], pairs = task, batch(task, count, seed, start)
    weights = hash_tensors(task.network.parameters())
    record["steps"].append({"start": start, "seed": seed, "data": hash_tensors(pairs), "weights": weights})
    return pairs

record, RemoverTask.batch = {"steps": []}, record_batch
try:
    main()
finally:
    with open(f"process-{os.environ['RANK']}.json", "w") as file:
        json.dump({"steps": record["steps"], "weights": hash_tensors(record["task"].network.parameters())}, file)
"""


def test_processes_shard_data_sync_weights_and_resume_after_kill(fixture_directory, tmp_path):
    (tmp_path / "instrumented.py").write_text(INSTRUMENTED_SCRIPT)

    def launch_training(kill_at):
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        # --multi_gpu is accelerate's name for starting several processes on one machine; here they use the CPU.
        launcher = f"-m accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_port {port}"
        command = (
            "instrumented.py train remover --source real --crop 16 --batch 2 --images 36 --checkpoint-seconds 0 -o run"
        )
        return subprocess.run(
            [
                sys.executable,
                *launcher.split(),
                *command.split(),
                "--pairs",
                fixture_directory / "pairs",
                "--network",
                fixture_directory / "fc3dnet",
            ],
            cwd=tmp_path,
            env=os.environ | {"KILL_AT": str(kill_at), "ACCELERATE_USE_CPU": "true", "OMP_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
            timeout=240,
        )

    killed = launch_training(kill_at=24)
    assert killed.returncode and "SIGKILL" in killed.stderr, killed.stderr
    resumed = launch_training(kill_at=1000)
    assert not resumed.returncode, resumed.stderr
    # The second process may have died before or after the first had saved step 6.
    assert "resuming at step 5 on 2 × CPU" in resumed.stderr or "resuming at step 6 on 2 × CPU" in resumed.stderr

    first, second = (json.loads((tmp_path / f"process-{rank}.json").read_text()) for rank in (0, 1))
    assert first["weights"] == second["weights"] != first["steps"][0]["weights"]
    assert first["steps"][-1]["start"] == 32
    for first_step, second_step in zip(first["steps"], second["steps"], strict=True):
        assert second_step["start"] == first_step["start"] + 2 and first_step["weights"] == second_step["weights"]
        assert first_step["data"] != second_step["data"] and first_step["seed"] != second_step["seed"]
    assert "36 in 9 steps" in (tmp_path / "run/model/README.md").read_text(encoding="utf-8")
