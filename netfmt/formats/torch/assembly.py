"""Puts the file together: imports, helpers, the module, `load` and the optimizers."""

import re
import textwrap

from netfmt.formats.options import WriteOptions
from netfmt.formats.torch.helpers import helpers_for
from netfmt.formats.torch.members import stored_values
from netfmt.formats.torch.optimizers import write_optimizers
from netfmt.formats.torch.syntax import INDENT, LINE_WIDTH, literal, statement
from netfmt.formats.torch.training import TrainingSetUp
from netfmt.formats.torch.translation import Translation
from netfmt.graph.dims import size_text
from netfmt.graph.free_sizes import written_with_sizes_free
from netfmt.graph.program import Program
from netfmt.graph.variable import Variable
from netfmt.model.tensors import Tensor

_HEADER = '''"""A network that netfmt converted to PyTorch. `load()` gives it with its weights."""

import torch
{functional}from safetensors.torch import load_file
from torch import nn

WEIGHTS = __file__.rsplit(".", 1)[0] + ".safetensors"'''


def assemble(program: Program, options: WriteOptions) -> tuple[str, dict[str, Tensor]]:
    """The source code, and the tensors that it loads."""
    set_up = TrainingSetUp(program, options.source, options.source_format)
    module = written_with_sizes_free(program, lambda sized: Translation(sized, set_up))
    options.interface.note(module.program)
    set_up.warn_of_missing_dropout(program)
    tensors: dict[str, Tensor] = {key: x.tensor(stored_values) for key, x in module.members.tensors.items()}
    optimizers, states = write_optimizers(set_up, module.members)
    definition = _class_lines(module)
    blocks = [*helpers_for(definition), "\n".join(definition), "\n".join(_load_lines(module, bool(states)))]
    blocks += [*helpers_for(optimizers), *optimizers]
    is_functional = any(re.search(r"\bF\.", block) for block in blocks)
    header = _HEADER.format(functional="import torch.nn.functional as F\n" if is_functional else "")
    if not any(re.search(r"(?<![.\w])torch\.", block) for block in blocks):
        header = header.replace("import torch\n", "")
    return "\n\n\n".join([header, *blocks]) + "\n", tensors | states


def _class_lines(module: Translation) -> list[str]:
    forward, *others = module.methods
    methods = forward.lines(_docstring(module))
    for method in others:
        methods += ["", *method.lines()]
    text = "\n".join(methods)
    members = module.members.lines + module.members.anchor_lines(lambda name: f"{name}." in text)
    constructor = [f"{INDENT}def __init__(self):", f"{INDENT * 2}super().__init__()", *members, ""] if members else []
    return ["class Net(nn.Module):", *constructor, *methods]


def _docstring(module: Translation) -> list[str]:
    """The shapes and dtypes of `forward`."""

    def described(x: Variable) -> str:
        shape = ", ".join(map(size_text, x.shape))
        return f"{x.dtype.name} ({shape})"

    inputs, outputs = (
        ", ".join(map(described, part.values())) for part in (module.program.inputs, module.program.outputs)
    )
    text = f"Takes {inputs or 'nothing'}, and gives {outputs or 'nothing'}."
    margin = INDENT * 2
    lines = textwrap.wrap(f'"""{text}', LINE_WIDTH - 3, initial_indent=margin, subsequent_indent=margin)
    return [f'{lines[0]}"""'] if len(lines) == 1 else [*lines, f'{margin}"""']


def _load_lines(module: Translation, has_state: bool) -> list[str]:
    lines = ["def load(path=WEIGHTS):", f'{INDENT}"""The network with its weights, in eval mode."""']
    if not has_state and not module.members.ties:
        body = ["module = Net()", "module.load_state_dict(load_file(path))", "return module.eval()"]
        return lines + [INDENT + line for line in body]
    if has_state:
        lines.append(f'{INDENT}weights = {{key: x for key, x in load_file(path).items() if "/" not in key}}')
    else:
        lines.append(f"{INDENT}weights = load_file(path)")
    for key, home in module.members.ties.items():
        lines += statement(f"weights[{literal(key)}] = ", f"weights[{literal(home)}]", 1)
    return lines + [
        INDENT + line for line in ("module = Net()", "module.load_state_dict(weights)", "return module.eval()")
    ]
