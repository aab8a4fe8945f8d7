"""Runs a model in real nnabla, MXNet or PyTorch. This text is handed to another interpreter, which has no netfmt.

With no argument it prints the frameworks that it has. Otherwise it reads the request that its argument names. Each
feed is an .npz of arrays in the order of the request's names. Beside it go an .npz of the results and, last, a JSON
file of their names, or of the error.

`watch` names values inside the network, which are returned too. Where a feed has values for some of those, their
readers get these instead of what the framework computed.
"""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import runpy
import sys
from typing import Any

import numpy as np

# Outputs, and watched values, each as (name, array), and a note for the user.
Results = tuple[list[tuple[str, Any]], list[tuple[str, Any]], str]


def run_nnabla(feed: dict[str, Any], inputs: dict[str, Any], forced: dict[str, Any]) -> Results:
    importlib.import_module("nnabla").clear_parameters()
    load = importlib.import_module("nnabla.utils.load").load
    loaded = load(feed["files"], prepare_data_iterator=False, batch_size=feed["batch"], context="cpu")
    executor = next(iter(loaded.executors.values()))
    for x in executor.dataset_assign:
        if x.variable_instance is not None:
            x.variable_instance.d = inputs[x.name].astype("float32")
    for x, generate in executor.generator_assign.items():
        if x.variable_instance is not None:
            x.variable_instance.d = generate(x.variable_instance.shape)
    variables = executor.network.variables
    waiting = {variables[name].variable_instance: name for name in feed["watch"] if name in variables}
    watched = []

    def forward(function: Any) -> None:
        function.forward(function.inputs, function.outputs)
        for y in function.outputs:
            if y in waiting:
                watched.append((waiting[y], np.array(y.d)))
                if waiting[y] in forced:
                    y.d = forced[waiting[y]].reshape(y.shape)

    if waiting:
        executor.forward_target.visit(forward)
    else:
        executor.forward_target.forward(clear_buffer=False)
    computed = dict(watched)
    outputs = [(y.name, computed.get(y.name, np.array(y.variable_instance.d))) for y in executor.output_assign]
    return outputs, watched, ""


def run_mxnet(feed: dict[str, Any], inputs: dict[str, Any], forced: dict[str, Any]) -> Results:
    mx = importlib.import_module("mxnet")
    with open(feed["files"][0], encoding="utf-8") as file:
        graph = json.load(file)
    with mx.np_shape(False):
        stored = mx.nd.load(feed["files"][1]) or {}
    weights = {key[4:] if key[:4] in ("arg:", "aux:") else key: x for key, x in stored.items()}
    is_numpy = graph.get("attrs", {}).get("is_np_shape", [0, 0])[1] == 1
    with mx.np_shape(is_numpy):
        try:
            return (*forward_in_mxnet(graph, weights, feed, inputs, forced), "")
        except mx.MXNetError:
            if not any(x.dtype == np.float16 for x in (*weights.values(), *inputs.values())):
                raise
        for node in graph["nodes"]:
            attributes = node.get("attrs", node.get("attr", {}))
            for key, half, single in ("__dtype__", "2", "0"), ("dtype", "float16", "float32"):
                if attributes.get(key) == half:
                    attributes[key] = single
        weights, inputs, forced = (
            {name: x.astype("float32") if x.dtype == np.float16 else x for name, x in arrays.items()}
            for arrays in (weights, inputs, forced)
        )
        note = "MXNet cannot run it in float16 on a CPU, so it ran in float32"
        return (*forward_in_mxnet(graph, weights, feed, inputs, forced), note)


def forward_in_mxnet(
    graph: dict[str, Any], weights: dict[str, Any], feed: dict[str, Any], inputs: dict[str, Any], forced: dict[str, Any]
) -> tuple[list[tuple[str, Any]], list[tuple[str, Any]]]:
    mx = importlib.import_module("mxnet")
    symbol = mx.sym.load_json(json.dumps(graph))
    internals = symbol.get_internals()
    places = places_in(internals)
    if feed["outputs"]:
        symbol = mx.sym.Group([internals[places[name]] for name in feed["outputs"]])
    output_names = symbol.list_outputs()
    watch = [name for name in feed["watch"] if name in places]
    if watch:
        symbol = mx.sym.Group([symbol, *(internals[places[name]] for name in watch)])
        replaced = {len(output_names) + at: name for at, name in enumerate(watch) if name in forced}
        symbol = mx.sym.load_json(json.dumps(reading_variables(json.loads(symbol.tojson()), replaced)))
    arrays = {**inputs, **{f"forced:{name}": x for name, x in forced.items()}}
    values = dict(weights)
    for name, x in arrays.items():  # older symbols have no scalars
        values[name] = mx.nd.array(x if mx.is_np_shape() else np.atleast_1d(x), dtype=x.dtype)
    needed = symbol.list_arguments()
    if any(name not in values for name in needed):  # labels, which inference does not read
        shapes = symbol.infer_shape(**{name: values[name].shape for name in needed if name in values})[0]
        values.update({name: mx.nd.zeros(shape) for name, shape in zip(needed, shapes) if name not in values})
    arguments, states = ({name: values[name] for name in kind} for kind in (needed, symbol.list_auxiliary_states()))
    executor = symbol.bind(mx.cpu(), arguments, aux_states=states, grad_req="null")
    results = [y.asnumpy() for y in executor.forward(is_train=False)]
    return list(zip(output_names, results)), list(zip(watch, results[len(output_names) :]))


def places_in(internals: Any) -> dict[str, int]:
    """The position of each value that a name of its own picks: MXNet's, or its node's with the output's number."""
    graph = json.loads(internals.tojson())
    places: dict[str, set[int]] = {}
    for at, (name, (node, output, *_)) in enumerate(zip(internals.list_outputs(), graph["heads"])):
        for alias in name, f"{graph['nodes'][node]['name']}_output{output}":
            places.setdefault(alias, set()).add(at)
    return {name: found.pop() for name, found in places.items() if len(found) == 1}


def reading_variables(graph: dict[str, Any], replaced: dict[int, str]) -> dict[str, Any]:
    """The graph in which the readers of some heads, given by position, read new variables instead."""
    variables = {tuple(graph["heads"][head][:2]): at for at, head in enumerate(replaced)}
    shift = len(replaced)
    for node in graph["nodes"]:
        node["inputs"] = [
            [variables[source, output], 0, 0] if (source, output) in variables else [source + shift, output, *rest]
            for source, output, *rest in node["inputs"]
        ]
    graph["nodes"][:0] = [{"op": "null", "name": f"forced:{name}", "inputs": []} for name in replaced.values()]
    graph["heads"] = [[source + shift, *rest] for source, *rest in graph["heads"]]
    graph["arg_nodes"] = [at for at, node in enumerate(graph["nodes"]) if node["op"] == "null"]
    graph.pop("node_row_ptr", None)
    return graph


def run_torch(feed: dict[str, Any], inputs: dict[str, Any], forced: dict[str, Any]) -> Results:
    torch = importlib.import_module("torch")
    module = runpy.run_path(feed["files"][0])["load"]()
    with torch.no_grad():
        outputs = module(*map(torch.from_numpy, inputs.values()))
    return [("", y.detach().numpy()) for y in (outputs if isinstance(outputs, tuple) else [outputs])], [], ""


RUNNERS = {"nnabla": run_nnabla, "mxnet": run_mxnet, "torch": run_torch}
NEEDS = {"nnabla": ["nnabla.utils.load"], "mxnet": ["mxnet"], "torch": ["torch", "safetensors.torch"]}


def main() -> None:
    if len(sys.argv) == 1:
        print(*(name for name in RUNNERS if importlib.util.find_spec(name)))
        return
    with open(sys.argv[1], encoding="utf-8") as file:
        request = json.load(file)
    os.environ.update(request["environment"])
    for module in NEEDS[request["framework"]]:
        importlib.import_module(module)
    print("imported", flush=True)
    for feed in request["feeds"]:
        with np.load(feed["stem"] + ".npz") as stored:
            arrays = iter([stored[f"arr_{at}"] for at in range(len(stored.files))])
        inputs, forced = ({name: next(arrays) for name in feed[kind]} for kind in ("inputs", "forced"))
        answer: dict[str, Any]
        try:
            outputs, watched, note = RUNNERS[request["framework"]](feed, inputs, forced)
            np.savez(feed["stem"] + ".npz", *[y for _, y in outputs + watched])
            answer = {"outputs": [name for name, _ in outputs], "watched": [name for name, _ in watched], "note": note}
        except Exception as error:
            lines = [line for line in str(error).splitlines() if not line.lstrip().startswith(("File ", "Traceback"))]
            answer = {"error": " ".join(" ".join(lines).split())[:400] or type(error).__name__}
        with open(feed["stem"] + ".json", "w", encoding="utf-8") as file:
            json.dump(answer, file)


if __name__ == "__main__":
    main()
