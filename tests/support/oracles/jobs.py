"""Hands a batch of jobs to a worker script in a real framework's interpreter, which forks once for each job.

A job is a folder. It holds job.json and inputs.npz, and the worker adds outputs.npz or error.txt.
"""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np

SECONDS_PER_JOB = 20
CRASHED = "the framework crashed or hung"


def prepare(folder, job, arrays):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "job.json").write_text(json.dumps(job))
    np.savez(folder / "inputs.npz", **arrays)


def run(framework, folders):
    """For each job, a list of output arrays or the text of the framework's error."""
    variable = f"{framework.upper()}_PYTHON"
    python = os.environ.get(variable) or sys.exit(f"set {variable} to an interpreter that has {framework}")
    worker = Path(__file__).with_name(f"{framework}_worker.py")
    done = subprocess.run([python, worker], input="\n".join(map(str, folders)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return [_result(folder) for folder in folders]


def _result(folder):
    if (folder / "outputs.npz").exists():
        with np.load(folder / "outputs.npz") as outputs:
            return list(outputs.values())
    return (folder / "error.txt").read_text() if (folder / "error.txt").exists() else CRASHED


def serve(compute):
    """The worker's half. `compute(folder, job, arrays)` returns a list of arrays."""
    for folder in map(Path, sys.stdin.read().splitlines()):
        if child := os.fork():
            os.waitpid(child, 0)
            continue
        signal.alarm(SECONDS_PER_JOB)
        try:
            job, arrays = json.loads((folder / "job.json").read_text()), dict(np.load(folder / "inputs.npz"))
            np.savez(folder / "partial.npz", *compute(folder, job, arrays))
            (folder / "partial.npz").rename(folder / "outputs.npz")
        except Exception as error:
            (folder / "error.txt").write_text(" ".join(str(error).split()) or repr(error))
        os._exit(0)
