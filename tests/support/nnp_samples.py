"""Small models, and ways to compare them and to zip them again."""

import io
import zipfile
from pathlib import Path

import numpy as np
from google.protobuf import text_format

import netfmt
from netfmt.schema import messages as pb

DATA = Path(__file__).parents[1] / "formats" / "nnp" / "data"

ADDER = """
network {{
  name: "net" batch_size: 1
  variable {{ name: "x" type: "Buffer" shape {{ dim: [-1, 3] }} }}
  variable {{ name: "y" type: "Buffer" shape {{ dim: [-1, 3] }} }}
  variable {{ name: "{name}" type: "Parameter" shape {{ dim: [1, 3] }} }}
  function {{ name: "add" type: "Add2" input: ["x", "{name}"] output: "y" }}
}}
executor {{
  name: "runtime" network_name: "net"
  data_variable {{ variable_name: "x" data_name: "x" }}
  output_variable {{ variable_name: "y" data_name: "y" }}
  parameter_variable {{ variable_name: "{name}" }}
}}
"""
OPTIMIZER = """
optimizer {
  name: "main_opt" network_name: "net"
  solver { type: "Adam" adam_param { alpha: 0.001 } }
  parameter_variable { variable_name: "fc/w" learning_rate_multiplier: 1 }
}
"""


def adder(name="fc/w", dtype="f4", more=""):
    """y = x + [1, 0, 1]."""
    proto = text_format.Parse(ADDER.format(name=name) + more, pb.NNablaProtoBuf())
    return netfmt.Model(proto, {name: np.array([[1, 0, 1]], dtype)})


def full():
    """A model with one of everything."""
    model = adder(more=OPTIMIZER)
    model.parameters["bn/mean"] = np.array([0.5, -2], "f4")
    model.parameters.frozen.add("bn/mean")
    moments = {"mean": np.full((1, 3), 0.25, "f4"), "var": np.full((1, 3), 4, "f4")}
    model.solver_states["main_opt"] = {"fc/w": netfmt.SolverState(3, moments)}
    model.metadata["作者"] = "誰か"
    model.dtypes["x"] = "int64"
    model.members.update({"README": b"read me", "notes.txt": b"notes"})
    return model


def arrays(tensors):
    return [(name, array.dtype.name, array.shape, array.tobytes()) for name, array in tensors.items()]


def content(model):
    """Everything in a model, read and ready for ==."""
    return {
        "proto": model.proto.SerializeToString(deterministic=True),
        "parameters": arrays(model.parameters),
        "frozen": model.parameters.frozen,
        "states": {
            optimizer: {name: (state.t, sorted(arrays(state.tensors))) for name, state in states.items()}
            for optimizer, states in model.solver_states.items()
        },
        "metadata": model.metadata,
        "dtypes": model.dtypes,
        "members": dict(model.members),
    }


def saved(model, extension=".nnp", **options):
    file = io.BytesIO()
    netfmt.save(file, model, extension=extension, **options)
    return file.getvalue()


def loaded(*files, **options):
    return netfmt.load([io.BytesIO(data) for data in files], **options)


def members(archive):
    with zipfile.ZipFile(io.BytesIO(archive)) as file:
        return {name: file.read(name) for name in file.namelist()}


def nnablas_members(archive):
    return {name: data for name, data in members(archive).items() if not name.startswith("netfmt/")}


def zipped(files, method=zipfile.ZIP_STORED, comment=b""):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as file:
        file.comment = comment
        for name, data in files.items():
            file.writestr(name, data)
    return buffer.getvalue()


class Counting(io.BytesIO):
    """A file object that notes how much is read from it, and where."""

    def __init__(self, data):
        super().__init__(data)
        self.fetched, self.starts = 0, []

    def read(self, size=-1):
        self.starts.append(self.tell())
        data = super().read(size)
        self.fetched += len(data)
        return data
