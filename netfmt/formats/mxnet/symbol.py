"""Symbol JSON of every age, read into one form."""

import json
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from netfmt import limits
from netfmt.errors import FormatError, LimitError, UsageError, listed, rewording, unknown_name
from netfmt.formats.mxnet import operators
from netfmt.formats.mxnet.attributes import Bounds, parsed
from netfmt.graph.names import UniqueNames
from netfmt.io.files import Source

_ANNOTATION = re.compile(r"__.*__|(.*_)?(lr_mult|wd_mult|ctx_group|force_mirroring|mirror_stage|profiler_scope)")
_WEIGHT_NAME = re.compile(r"(.*[_.])?(weight|bias|gamma|beta|(moving|running)_(mean|var))|.*_quantize(_min|_max)?")
_UNVERSIONED = 800


class Ref(NamedTuple):
    """One output of one node."""

    node: int
    output: int = 0


@dataclass
class Node:
    """An operator, or a variable. `annotations` are the attributes that do not change a result."""

    op: str
    name: str
    inputs: list[Ref]
    arguments: dict[str, str]
    annotations: dict[str, str]
    subgraphs: list["Symbol"] = field(default_factory=list)

    @property
    def label(self) -> str:
        return f'{self.op} "{self.name}"'

    @property
    def is_variable(self) -> bool:
        return self.op == "null"

    def get(self, name: str, kind: Any, default: Any = None) -> Any:
        text = self.arguments.get(name, self.annotations.get(name))
        return default if text is None else parsed(name, text, kind)

    @property
    def data_inputs(self) -> list[Ref]:
        """The inputs, less the labels."""
        return self.inputs[:1] if self.op in operators.LOSS_HEADS else self.inputs

    @property
    def weight_inputs(self) -> list[Ref]:
        if self.op == "UpSampling" and self.arguments.get("sample_type") == "bilinear":
            return self.inputs[1:]
        return self.inputs[operators.WEIGHT_INPUTS.get(self.op, slice(0))]

    @property
    def output_count(self) -> int:
        """As far as the arguments tell. MXNet counts the indices of a topk even where it hides them."""
        if self.op == "topk":
            return 2 if self.arguments.get("ret_typ") in ("value", "both") else 1
        count: int = self.get("num_outputs", int) or self.get("sections", int, 0)
        return count or len(self.get("indices", tuple[int, ...], ())) or 1


@dataclass
class Symbol:
    """A graph whose nodes come after their inputs.

    Each variable has one node, and a name of its own, except in a subgraph, which binds its variables by position.
    With `numpy_shapes`, an array may have no axes or no elements, and an unknown size is -1 where it else is 0.
    """

    nodes: list[Node]
    heads: list[Ref]
    version: int
    numpy_shapes: bool = False

    @cached_property
    def inputs(self) -> list[Ref]:
        """The variables, in the order by which a node passes its inputs to this subgraph."""
        return [Ref(index) for index, node in enumerate(self.nodes) if node.is_variable]

    @cached_property
    def variables(self) -> dict[str, int]:
        return {node.name: index for index, node in enumerate(self.nodes) if node.is_variable}

    @cached_property
    def statistics(self) -> set[str]:
        """The auxiliary states."""
        return self._names(ref for node in self.nodes if node.op in operators.BATCH_NORMS for ref in node.inputs[3:])

    @cached_property
    def frozen(self) -> set[str]:
        """The variables that training leaves alone. Gluon's constants are known by their initializer."""
        constants = {node.name for node in self.nodes if "constant_" in node.annotations.get("__init__", "").lower()}
        unlearned = {node.name for node in self.nodes if node.is_variable and _has_no_rate(node, "lr_mult")}
        for node in self.nodes:  # old files say so on the layer, as in weight_lr_mult
            for name in self._names(node.weight_inputs):
                if _has_no_rate(node, f"{name.removeprefix(node.name + '_')}_lr_mult"):
                    unlearned.add(name)
        return constants | unlearned | self.statistics

    @cached_property
    def weights(self) -> set[str]:
        """The variables that are plainly no inputs, by their use, their name or their annotations."""
        declared = {node.name for node in self.nodes if node.is_variable and _is_declared_weight(node)}
        quantized = [node for node in self.nodes if node.op.startswith(("_sg_mkldnn_", "_contrib_quantized_"))]
        declared |= self._names(ref for node in quantized for ref in node.inputs[1:])
        return declared | self._names(ref for node in self.nodes for ref in node.weight_inputs)

    def _names(self, refs: Iterable[Ref]) -> set[str]:
        return {self.nodes[ref.node].name for ref in refs if self.nodes[ref.node].is_variable}

    @cached_property
    def outputs(self) -> list[dict[Ref, str]]:
        """For each node, its outputs under MXNet's names. Where nodes share a name, the later ones get a number."""
        used = [{0} for _ in self.nodes]
        for ref in [*self.heads, *(ref for node in self.nodes for ref in node.inputs)]:
            used[ref.node].add(ref.output)
        refs = [[Ref(index, output) for output in sorted(outputs)] for index, outputs in enumerate(used)]
        unique = UniqueNames(self.variables)
        names = {Ref(index): name for name, index in self.variables.items()}
        for ref in [*self.heads, *(ref for outputs in refs for ref in outputs)]:
            if ref not in names:
                names[ref] = unique.claim(_output_name(self.nodes[ref.node], ref.output, len(used[ref.node]) > 1))
        return [{ref: names[ref] for ref in outputs} for outputs in refs]

    def name_of(self, ref: Ref) -> str:
        return self.outputs[ref.node][ref]

    def find(self, name: str) -> list[Ref]:
        """The value of this name, or else the outputs of the node of this name."""
        values = {value: ref for outputs in self.outputs for ref, value in outputs.items()}
        if name in values:
            return [values[name]]
        found = [outputs for node, outputs in zip(self.nodes, self.outputs) if node.name == name]
        if len(found) > 1:
            choices = listed(value for outputs in found for value in outputs.values())
            raise UsageError(f'{len(found)} nodes are called "{name}". Name one of their outputs: {choices}')
        if not found:
            raise unknown_name("node or value", name, [node.name for node in self.nodes if not node.is_variable])
        return list(found[0])

    def behind(self, heads: Iterable[Ref], cut: Collection[Ref] = ()) -> list[int]:
        """The nodes that inference needs for `heads`, in running order, if the values at `cut` are given."""
        needed = {ref.node for ref in heads if ref not in cut}
        for index in reversed(range(len(self.nodes))):
            if index in needed:
                needed.update(ref.node for ref in self.nodes[index].data_inputs if ref not in cut)
        return sorted(needed)


def _has_no_rate(node: Node, key: str) -> bool:
    text = node.annotations.get(f"__{key}__", node.annotations.get(key, ""))
    return bool(re.fullmatch(r"0+\.?0*", text.strip()))


def _is_declared_weight(variable: Node) -> bool:
    from_gluon = {"__shape__", "__wd_mult__"} <= variable.annotations.keys()
    return from_gluon or bool(_WEIGHT_NAME.fullmatch(variable.name))


def symbol_of(document: Any, where: str = "the symbol") -> Symbol:
    """Check and modernize a decoded symbol file. `where` names it in messages."""
    if not _has_graph(document):
        raise FormatError(f'{where}: is no MXNet symbol, which has the lists "nodes" and "heads"')
    reader = _Reader(_number(document, "mxnet_version", _UNVERSIONED), bool(_number(document, "is_np_shape", 0)))
    try:
        return reader.read(document)
    except FormatError as error:
        advice = "" if isinstance(error, LimitError) else ". The file is damaged"
        raise type(error)(f"{where}: {error}{advice}") from None


def _has_graph(document: Any) -> bool:
    return isinstance(document, dict) and all(isinstance(document.get(key), list) for key in ("nodes", "heads"))


class _Reader:
    def __init__(self, version: int, numpy_shapes: bool, depth: int = 0) -> None:
        limits.check("the depth of subgraphs", depth, limits.NESTING_DEPTH)
        self.version = version
        self.numpy_shapes = numpy_shapes
        self.depth = depth
        self.nodes: list[Node] = []
        self._variables: dict[str, int] = {}
        self._places: list[int] = []  # in `nodes`, by position in the file

    def read(self, document: dict[str, Any]) -> Symbol:
        limits.check("the number of nodes", len(document["nodes"]), limits.UNROLLED_NODES)
        part = ""
        with rewording(lambda message: f"{part}: {message}"):
            for number, entry in enumerate(document["nodes"]):
                part = f"node {number}"
                self.add(entry)
            part = '"heads"'
            return Symbol(self.nodes, self.refs(document["heads"]), self.version, self.numpy_shapes)

    def add(self, entry: Any) -> None:
        if not isinstance(entry, dict) or not all(isinstance(entry.get(key), str) for key in ("op", "name")):
            raise FormatError('needs the strings "op" and "name"')
        op: str = entry["op"]
        node = Node(operators.ALIASES.get(op, op), entry["name"], [], {}, {})
        if not (op + node.name).isascii() and re.search("[\ud800-\udfff]", op + node.name):
            raise FormatError("its name is not valid Unicode")
        for key in ("param", "attr", "attrs"):
            attributes = entry.get(key, {})
            if not isinstance(attributes, dict) or not all(isinstance(text, str) for text in attributes.values()):
                raise FormatError(f'"{key}" must hold strings only')
            annotates = node.is_variable or (key == "attr" and "param" in entry)
            for name, text in attributes.items():
                (node.annotations if annotates or _ANNOTATION.fullmatch(name) else node.arguments)[name] = text
        subgraphs = entry.get("subgraphs") or []
        if not isinstance(subgraphs, list) or not all(map(_has_graph, subgraphs)):
            raise FormatError('"subgraphs" must be a list of symbols')
        node.subgraphs = [_Reader(self.version, self.numpy_shapes, self.depth + 1).read(each) for each in subgraphs]
        if not node.is_variable:
            node.inputs = self.refs(entry.get("inputs"))
            limits.check("the number of outputs", node.output_count, limits.UNROLLED_NODES)
        if node.op in operators.BATCH_NORMS and len(node.inputs) == 3:
            node.inputs += [
                Ref(self._place(Node("null", f"{node.name}_{s}", [], {}, {}))) for s in operators.STATISTICS
            ]
        _modernize(node, self.version)
        self._places.append(self._place(node))

    def _place(self, node: Node) -> int:
        """MXNet binds values by name, so variables that share one are the same."""
        is_named = node.is_variable and not self.depth
        place = self._variables.setdefault(node.name, len(self.nodes)) if is_named else len(self.nodes)
        if place == len(self.nodes):
            self.nodes.append(node)
        return place

    def refs(self, entries: Any) -> list[Ref]:
        if not isinstance(entries, list):
            raise FormatError('needs the list "inputs"')
        return [self._ref(entry) for entry in entries]

    def _ref(self, entry: Any) -> Ref:
        match entry:
            case [int(node), int(output), *_] if 0 <= node < len(self._places) and output >= 0:
                if not (output and self.nodes[self._places[node]].is_variable):
                    return Ref(self._places[node], output)
        raise FormatError(f"{str(entry)[:80]} is no output of an earlier node")


def _modernize(node: Node, version: int) -> None:
    """Respell the arguments whose meaning has changed."""
    if node.op in ("argmax", "argmin") and version < 905 and node.arguments.get("axis") == "-1":
        del node.arguments["axis"]
    if node.op.endswith("_scalar") and "scalar_on_left" in node.arguments:
        if node.get("scalar_on_left", bool):
            node.op = operators.WITH_SCALAR_ON_LEFT.get(node.op, node.op)
        del node.arguments["scalar_on_left"]
    if node.op == "slice" and version < 10400 and "end" in node.arguments:
        begins, ends = node.get("begin", Bounds, ()), node.get("end", Bounds)
        if len(begins) == len(ends) and (0, 0) in zip(begins, ends):
            node.arguments["end"] = str(tuple(None if pair == (0, 0) else pair[1] for pair in zip(begins, ends)))


def _number(document: dict[str, Any], name: str, default: int) -> int:
    attributes = document.get("attrs")
    match attributes.get(name) if isinstance(attributes, dict) else None:
        case ["int", int(number)]:
            return number
    return default


def _output_name(node: Node, output: int, has_several: bool) -> str:
    suffixes = operators.OUTPUT_NAMES.get(node.op, ())
    if output < len(suffixes):
        return f"{node.name}_{suffixes[output]}"
    numbered = has_several or node.output_count > 1 or node.op == "SliceChannel"
    return f"{node.name}_output{output if numbered else ''}"


_START = re.compile(r'\s*\{\s*"(nodes|arg_nodes|node_row_ptr|heads|attrs)"\s*:')


def is_symbol(source: Source) -> bool:
    head = source.head()
    return bool(_START.match(head.decode(json.detect_encoding(head), "ignore")))


def read_document(source: Source) -> Any:
    limits.check(f"{source.name}: the size in bytes", source.size, limits.GRAPH_BYTES)
    try:
        return json.loads(source.read())
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{source.name}: is not valid JSON: {error}. Was the download cut short?") from None


def encoded(document: dict[str, Any]) -> bytes:
    return json.dumps(document, indent=2, ensure_ascii=False).encode()  # MXNet does not read \u escapes


def runnable_document(document: dict[str, Any]) -> dict[str, Any]:
    """With old arguments respelled, and a plain variable for each label that is computed.

    MXNet infers the shape of a loss head's label, but not through the nodes that prepare it. Its wheels lack WarpCTC,
    which is a softmax in inference, and `_square_sum` takes sparse arrays only.
    """
    nodes, added = [], list[dict[str, Any]]()
    version = _number(document, "mxnet_version", _UNVERSIONED)

    def appended(entry: dict[str, Any]) -> list[int]:
        added.append(entry)
        return [len(document["nodes"]) + len(added) - 1, 0, 0]

    for entry in document["nodes"]:
        entry, op = dict(entry), operators.ALIASES.get(entry["op"], entry["op"])
        if key := next((key for key in ("param", "attrs", "attr") if key in entry), None):
            node = Node(op, entry["name"], [], dict(entry[key]), {})
            _modernize(node, version)
            entry |= {"op": entry["op"] if node.op == op else node.op, key: node.arguments}
        if op == "WarpCTC":
            entry = {"op": "softmax", "name": entry["name"], "inputs": entry["inputs"][:1]}
        elif op == "_square_sum":
            sparse = {"op": "cast_storage", "name": f"sparse{len(added)}", "attrs": {"stype": "row_sparse"}}
            entry["inputs"] = [appended(sparse | {"inputs": entry["inputs"]})]
        elif op in operators.LOSS_HEADS:
            entry["inputs"] = inputs = list(entry["inputs"])
            for position, (source, *_) in enumerate(inputs[1:], 1):
                if document["nodes"][source]["op"] != "null":
                    inputs[position] = appended({"op": "null", "name": f"prepared_label{len(added)}", "inputs": []})
        nodes.append(entry)
    labels = [index for index, entry in enumerate(added, len(nodes)) if entry["op"] == "null"]
    kept = {key: value for key, value in document.items() if key != "node_row_ptr"}
    return kept | {"nodes": nodes + added, "arg_nodes": [*document.get("arg_nodes", ()), *labels]}
