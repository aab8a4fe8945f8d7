"""The cases in cases.txt, each with a model, its inputs, and the outputs that real nnabla gave."""

import dataclasses
import functools
import json
import math
import zlib
from pathlib import Path

import numpy as np

from netfmt.graph.catalogue import function_types, spec_of
from netfmt.graph.dims import BATCH, OPEN
from netfmt.graph.program import Program
from netfmt.graph.variable import Variable, apply
from netfmt.message.record import inference_model
from tests.support.function_cases.operands import Operand

RECORDING = Path(__file__).with_name("expected.npz")
SIZES = {"B": 2, "C": 3, "D": 2, "H": 5, "W": 4, "K": 3, "M": 4, "L": 7}
TYPES = {spec_of(function_type).python_name: function_type for function_type in function_types()}
VOCABULARY = {
    "x": lambda *shape: Operand(shape, stored=False),
    "w": lambda *shape: Operand(shape, stored=True),
    "call": lambda *operands, **keywords: (operands, keywords),
    "OPEN": OPEN,
    "nan": math.nan,
    "inf": math.inf,
}


@dataclasses.dataclass(frozen=True)
class Case:
    """One call. `id` is like "Affine.2", and `source` is what stands between the call's brackets."""

    id: str
    type: str
    source: str

    def __str__(self):
        return f"{spec_of(self.type).python_name}({self.source})"

    def parts(self, **sizes):
        """The operands, one for each input of the function with None where absent, and the arguments."""
        operands, keywords = eval(f"call({self.source})", VOCABULARY | SIZES | sizes)
        ports = [port.name for port in spec_of(self.type).inputs[len(operands) :]]
        return [*operands, *(keywords.pop(port, None) for port in ports)], keywords

    @property
    def arguments(self):
        return self.parts()[1]

    @property
    def is_random(self):
        """Whether only the shapes of the outputs can be compared."""
        draws = "seed" in spec_of(self.type).arguments and not self.type.startswith("INQ")
        return self.type in ("VATNoise", "Sink") or (draws and (self.type, self.arguments.get("p")) != ("Dropout", 0))

    @functools.cached_property
    def arrays(self):
        """The values of each operand."""
        random = np.random.RandomState(zlib.crc32(str(self).encode()))  # NumPy keeps this stream the same for ever
        return [operand and operand.values(random) for operand in self.parts()[0]]

    @property
    def inputs(self):
        """The arrays to feed, by name."""
        operands = enumerate(self.parts()[0])
        return {f"x{at}": self.arrays[at] for at, operand in operands if operand and not operand.stored}

    def inputs_at(self, batch):
        """Arrays to feed at another batch size."""
        random, operands = np.random.RandomState(batch), enumerate(self.parts(B=batch)[0])
        return {f"x{at}": operand.values(random) for at, operand in operands if operand and not operand.stored}

    @property
    def expected(self):
        """Real nnabla's outputs, by name."""
        return {f"y{at}": array for at, array in enumerate(_recorded()[str(self)])}

    def program(self, batch=SIZES["B"]):
        operands, arguments = self.parts(B=batch)
        inputs, variables = {}, []
        for at, (operand, array) in enumerate(zip(operands, self.arrays)):
            if operand is None:
                variables.append(None)
            elif operand.stored:
                variables.append(Variable.from_numpy_array(array, name=f"w{at}"))
            else:
                variables.append(inputs.setdefault(f"x{at}", Variable(operand.shape)))
        outputs = apply(self.type, variables, arguments)
        return Program(inputs, {f"y{at}": output for at, output in enumerate(outputs)}, batch_size=SIZES["B"])

    def model(self, variable_batch=False):
        return inference_model(self.program(BATCH if variable_batch else SIZES["B"]))


def differences(outputs, expected, shapes_only=False):
    """What is wrong with a list of outputs, or "" if nothing is."""
    shapes = [[np.shape(array) for array in arrays] for arrays in (outputs, expected)]
    if shapes[0] != shapes[1]:
        return f"shapes {shapes[0]}, expected {shapes[1]}"
    for at, (got, wanted) in enumerate(() if shapes_only else zip(outputs, expected)):
        wrong = ~np.isclose(got, wanted, rtol=1e-4, atol=2e-5, equal_nan=True)
        if wrong.any():
            found = f"{np.asarray(got)[wrong][0]}, expected {wanted[wrong][0]}"
            return f"y{at} differs in {wrong.sum()} of {wrong.size} values: {found}"
    return ""


def write_recording(outputs):
    """Store the outputs of each call as one flat array, since a member for each would treble the size."""
    shapes = {call: [array.shape for array in arrays] for call, arrays in outputs.items()}
    values = np.concatenate([array.ravel() for arrays in outputs.values() for array in arrays], dtype=np.float32)
    np.savez_compressed(RECORDING, shapes=json.dumps(shapes).encode(), values=values)


@functools.cache
def _recorded():
    with np.load(RECORDING) as recording:
        calls, values = json.loads(recording["shapes"].item()), recording["values"]
    pieces = iter(np.split(values, np.cumsum([math.prod(shape) for shapes in calls.values() for shape in shapes])))
    return {call: [next(pieces).reshape(shape) for shape in shapes] for call, shapes in calls.items()}


def read_cases(path):
    sources = {}
    for line in path.read_text(encoding="utf-8").splitlines():
        names, _, source = line.partition("#")[0].partition(" | ")
        for name in names.split():
            sources.setdefault(TYPES[name], []).append(source.strip())
    return [Case(f"{kind}.{at}", kind, source) for kind, calls in sources.items() for at, source in enumerate(calls)]


CASES = read_cases(Path(__file__).with_name("cases.txt"))
