"""Trains archives in real nnabla, and compares the weights and solver state that come out."""

import json
import subprocess
from pathlib import Path

import numpy as np

import netfmt

TRAINER = Path(__file__).parent / "oracles" / "nnabla_trainer.py"


def train_in_nnabla(python, jobs):
    """Each job is (archive, batches, first iteration, archive to write). Returns the trained models."""
    arguments = []
    for archive, batches, first, result in jobs:
        np.savez(f"{result}.npz", **{name: [batch[name] for batch in batches] for name in batches[0]})
        arguments.append([str(archive), f"{result}.npz", first, str(result)])
    done = subprocess.run([python, TRAINER, json.dumps(arguments)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-4000:])
    return [netfmt.load(result) for *_, result in jobs]


def tensors(model):
    """The weights, and the state and step count of the first optimizer."""
    found = dict(model.parameters)
    for name, state in model.solver_states.get(model.proto.optimizer[0].name, {}).items():
        found |= {f"{name}:{key}": values for key, values in (*state.tensors.items(), ("t", np.array(state.t)))}
    return found


def differences(model, expected):
    ours, theirs = tensors(model), tensors(expected)
    if shapes := {(name, x.shape) for name, x in ours.items()} ^ {(name, x.shape) for name, x in theirs.items()}:
        raise ValueError(f"the models hold different tensors: {sorted(shapes)}")
    return {name: np.nan_to_num(np.abs(ours[name] - theirs[name]), nan=np.inf).max() for name in theirs}


def largest_difference(model, expected):
    return max(differences(model, expected).values())
