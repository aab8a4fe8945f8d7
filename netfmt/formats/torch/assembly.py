"""Puts the file together: imports, helpers, the module, `load` and the optimizers."""

import re
import textwrap

from netfmt.formats.options import WriteOptions
from netfmt.formats.torch.helpers import helpers_for, without_text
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

_IMPORTS = {"torch": "import torch\n", "F": "import torch.nn.functional as F\n"}
_HEADER = '''"""A network that netfmt converted to PyTorch. `load()` gives it with its weights."""

{imports}from safetensors.torch import load_file
from torch import nn

WEIGHTS = __file__.rsplit(".", 1)[0] + ".safetensors"'''


def assemble(program: Program, options: WriteOptions) -> tuple[str, dict[str, Tensor]]:
    """The source code, and the tensors that it loads."""
    set_up = TrainingSetUp(program, options.source, options.source_format)
    if not options.selection.outputs:
        program = set_up.with_losses_first(program)
    module = written_with_sizes_free(program, lambda sized: Translation(sized, set_up))
    options.interface.note(module.program)
    set_up.warn_of_missing_dropout(program)
    tensors: dict[str, Tensor] = {key: x.tensor(stored_values) for key, x in module.members.tensors.items()}
    optimizers, states = write_optimizers(set_up, module.members)
    definition = _class_lines(module)
    blocks = [*helpers_for(definition), "\n".join(definition), "\n".join(_load_lines(module, bool(states)))]
    blocks += [*helpers_for(optimizers), *optimizers]
    code = without_text("\n".join(blocks))
    imports = [line for name, line in _IMPORTS.items() if re.search(rf"(?<![.\w]){name}\.", code)]
    header = _HEADER.format(imports="".join(imports))
    return "\n\n\n".join([header, *blocks]) + "\n", tensors | states


def _class_lines(module: Translation) -> list[str]:
    forward, *others = module.methods
    methods = forward.lines(lambda arguments: _docstring(module.program, arguments))
    for method in others:
        methods += ["", *method.lines()]
    text = "\n".join(methods)
    members = module.members.lines + module.members.anchor_lines(lambda name: f"{name}." in text)
    constructor = [f"{INDENT}def __init__(self):", f"{INDENT * 2}super().__init__()", *members, ""] if members else []
    return ["class Net(nn.Module):", *constructor, *methods]


def _docstring(program: Program, arguments: list[str]) -> list[str]:
    """The dtypes and shapes that `forward` takes and gives."""

    def described(x: Variable) -> str:
        return f"{x.dtype.name} ({', '.join(map(size_text, x.shape))})"

    takes, gives = (list(map(described, ends.values())) for ends in (program.inputs, program.outputs))
    margin = INDENT * 2
    line = f'{margin}"""Takes {" and ".join(takes) or "nothing"}, and gives {" and ".join(gives)}."""'
    if len(line) <= LINE_WIDTH:
        return [line]
    entries = [f"{name}: {text}" for name, text in zip(arguments, takes)] + [f"returns {text}" for text in gives]
    wrapper = textwrap.TextWrapper(LINE_WIDTH, initial_indent=margin, subsequent_indent=margin + INDENT)
    lines = [line for entry in entries for line in wrapper.wrap(entry)]
    return [f'{margin}"""', *lines, f'{margin}"""']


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
