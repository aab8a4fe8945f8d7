"""An .nnb file as a C array, for boards with no file system."""

import json
import re
from typing import TYPE_CHECKING

from netfmt.errors import FormatError
from netfmt.formats.nnb.file import Network
from netfmt.io.files import Source

if TYPE_CHECKING:
    from netfmt.graph.program import Program

SUFFIX = ".nnb.h"

_START = "/* An .nnb network for nnabla's C runtime, written by netfmt"
_BYTES_IN_A_LINE = 16


def text_of(data: bytes, network: Network, stem: str, program: "Program") -> str:
    """The file as an array that C and C++ both take."""
    name = re.sub(r"^(?=\d)", "model_", re.sub(r"[^a-z0-9]+", "_", stem.lower()).strip("_") or "model") + "_nnb"
    macro = name.upper()
    lines = [
        f"{_START}. A _SIZE counts bytes, and a _LENGTH floats. */",
        f"#ifndef {macro}_H",
        f"#define {macro}_H",
        "",
        f"#define {macro}_SIZE {len(data)}",
        f"#define {macro}_BUFFERS_SIZE {sum(memory.size for memory in network.buffers)}",
    ]
    for side, ports, views in ("INPUT", program.inputs, network.inputs), ("OUTPUT", program.outputs, network.outputs):
        lines += ["", f"#define {macro}_{side}_COUNT {len(views)}"]
        for position, (port, view) in enumerate(zip(ports, views)):
            # With no asterisk left, no name can end the comment.
            text = json.dumps(port).replace("*", "\\u002a")
            lines.append(f"/* {text}: floats of shape ({', '.join(map(str, view.shape))}) */")
            lines.append(f"#define {macro}_{side}{position}_LENGTH {view.size}")
    qualifier = "static" if network.writes_to_itself else "static const"
    lines += ["", f"{qualifier} unsigned char {name}[{macro}_SIZE] __attribute__((aligned(4))) = {{"]
    for start in range(0, len(data), _BYTES_IN_A_LINE):
        lines.append(f"    0x{data[start : start + _BYTES_IN_A_LINE].hex(' ').replace(' ', ', 0x')},")
    return "\n".join([*lines, "};", "", "#endif", ""])


def is_header(source: Source) -> bool:
    """A project may have put its licence above the first line."""
    return _START.encode() in source.head(4096)


def binary_form(source: Source) -> Source:
    """The array of a header that netfmt wrote. Any other file is returned as it is."""
    if not is_header(source):
        return source
    array = source.read().decode("latin-1").rpartition("= {")[2].partition("}")[0]
    try:
        return Source.of_bytes(bytes.fromhex(re.sub("0x|,", "", array)), source.name)
    except ValueError:
        raise FormatError(f"{source.name}: its array is not a list of bytes such as 0x2a. Was it edited?") from None
