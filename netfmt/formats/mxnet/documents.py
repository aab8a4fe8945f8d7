"""A symbol file as plain JSON."""

import json
import re
from typing import Any

from netfmt import limits
from netfmt.errors import FormatError
from netfmt.formats.mxnet.operators import ALIASES, LOSS_HEADS
from netfmt.io.files import Source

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


def with_bare_labels(document: dict[str, Any]) -> dict[str, Any]:
    """Nodes that only prepare labels become variables. MXNet infers the shape of a label, but not through a Reshape."""
    nodes = list(document["nodes"])
    labels: set[int] = set()
    data = {ref[0] for ref in document["heads"]}
    for node in nodes:
        is_head = ALIASES.get(node["op"], node["op"]) in LOSS_HEADS
        for position, (source, output, *_) in enumerate(node["inputs"] if node["op"] != "null" else ()):
            (labels if is_head and position and not output else data).add(source)
    prepared = [index for index in sorted(labels - data) if nodes[index]["op"] != "null"]
    for index in prepared:
        nodes[index] = {"op": "null", "name": f"prepared_label{index}", "inputs": []}
    return document | {"nodes": nodes, "arg_nodes": [*document.get("arg_nodes", ()), *prepared]}
