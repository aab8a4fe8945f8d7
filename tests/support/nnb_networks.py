"""Small .nnb files that are laid out by hand, and small models to convert."""

import io

import numpy as np

import netfmt
from netfmt.formats.nnb.encodings import FLOAT, Encoding
from netfmt.formats.nnb.file import Function, Memory, Network, View, parse, serialize
from netfmt.formats.nnb.function_ids import FUNCTION_IDS, OLDEST_IDS
from netfmt.graph.program import Program
from netfmt.io.files import Source
from netfmt.message.record import inference_model


def fixed8(q):
    return Encoding("fixed8", q)


def fixed16(q):
    return Encoding("fixed16", q)


def buffer(*shape, encoding=FLOAT, sharing=None):
    return View(shape, encoding, sharing.memory if sharing else Memory(4 * int(np.prod(shape))))


def stored(values, encoding=FLOAT):
    data = encoding.encode(np.array(values, np.float32))
    return View(np.shape(values), encoding, Memory(len(data), data))


def function(kind, inputs, output, implement=0, **arguments):
    """`kind` is a type or an id. A flag that is not given is false."""
    number = OLDEST_IDS.get(kind, kind)
    flags = {each.name: False for each in FUNCTION_IDS[number].arguments if each.element is bool}
    return Function(number, inputs, [output], flags | arguments, implement)


def file_of(inputs, *functions, **header):
    """The last function gives the output."""
    network = Network(list(functions), inputs, functions[-1].outputs, **header)
    network.buffers = list(dict.fromkeys(view.memory for view in network.views if view.memory.data is None))
    return io.BytesIO(serialize(network))


def network_in(path):
    return parse(Source.open(path))


def saved(path, inputs, **outputs):
    """An .nnp of one network, in which -1 is a batch of 4."""
    netfmt.save(path, inference_model(Program(inputs, outputs, batch_size=4)), durable=False)
    return path
