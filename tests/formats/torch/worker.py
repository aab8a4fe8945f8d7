"""Runs pieces of tests in PyTorch's interpreter, one after another, since importing torch takes seconds."""

import json
import pickle
import runpy
import sys
import traceback

import torch
from safetensors.torch import load_file

sys.modules["netfmt"] = None  # the written code must stand alone


def written(path):
    return runpy.run_path(str(path))


def load(path):
    return written(path)["load"]()


def outputs_of(module, inputs):
    results = module(*map(torch.as_tensor, inputs))
    return list(results) if isinstance(results, tuple) else [results]


def as_json(value):
    return {"shape": list(value.shape), "values": value.detach().flatten().tolist()}


def train(path, batches, expected):
    """The largest difference of each tensor from the file `expected`, after a step on each batch."""
    code = written(path)
    module = code["load"]().train()
    optimizer = code["load_optimizer"](module) if "load_optimizer" in code else torch.optim.SGD(module.parameters(), 1)
    assert isinstance(optimizer, torch.optim.Optimizer)
    for batch in batches:
        optimizer.zero_grad()
        outputs_of(module, batch)[0].mean().backward()
        optimizer.step()
    found = module.state_dict()
    for name, parameter in module.named_parameters():
        found |= {f"optimizer/{name}/{part}": x for part, x in optimizer.state.get(parameter, {}).items()}
    wanted = {key: x for key, x in load_file(expected).items() if not key.endswith("num_batches_tracked")}
    if isinstance(optimizer, torch.optim.SGD) and type(optimizer).__module__.startswith("torch"):
        wanted = {key: x for key, x in wanted.items() if not key.endswith("/step")}  # PyTorch's SGD counts no steps
    return {key: float((found[key] - x).abs().nan_to_num(torch.inf).max()) for key, x in wanted.items()}


if __name__ == "__main__":
    replies, sys.stdout = sys.stdout, sys.stderr
    while request := pickle.load(sys.stdin.buffer):
        source, variables = request
        scope = {**globals(), **variables, "result": None}
        try:
            exec(source, scope)
            reply = json.dumps({"result": scope["result"]}, default=as_json)
        except Exception:
            reply = json.dumps({"error": traceback.format_exc()})
        print(reply, file=replies, flush=True)
