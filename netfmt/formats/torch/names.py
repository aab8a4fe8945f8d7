"""What to call a layer or a weight in the code, from what the source calls it."""

import re
from collections.abc import Iterable

from netfmt.formats.layer_names import says_nothing
from netfmt.formats.torch.syntax import identifier
from netfmt.graph.program import Program
from netfmt.graph.variable import Call, Variable

# nnabla puts a weight in "<layer>/<kind>/<role>", MXNet in "<layer>_<role>" and PyTorch in "<layer>.<role>".
_NNABLA_KINDS = "affine|(depthwise_)?(de)?conv|bn|embed|prelu|lstm|gru|rnn|[a-z]+_normalization"
_WEIGHT_OF_A_LAYER = re.compile(
    rf"(?P<layer>.+?)((/({_NNABLA_KINDS}))?/(W|b|beta|gamma|mean|var|slope|weight(_l0)?|bias)"
    r"|(_[lr]\d_[ih]2h)?[._](weight|bias|gamma|beta|alpha|parameters|(running|moving)_(mean|var))(_[ih]h_l\d+)?)"
)
_GENERATED = re.compile(r"@.*|(onnx::|val_|_v_|node_|permute|operand\d|_\d).*|[\d_]*|.*_output_\d+", re.DOTALL)
# Gluon names a block after its class and a count, and puts that before the names of all that it holds.
_BLOCK = re.compile(r"(?<![^_])([a-z][a-z0-9]*\d)_(?=[a-z])")
_LONG_BLOCK_NAME = 9
_ABBREVIATIONS = {"[a-z]*attentioncell": "attention", "positionwiseffn": "ffn", "bertencoder": "encoder"}


def layer_of(weight: str) -> str:
    """The layer in a weight's name. Empty if it has none."""
    return match["layer"] if len(weight) < 1000 and (match := _WEIGHT_OF_A_LAYER.fullmatch(weight)) else ""


def is_generated(name: str) -> bool:
    return _GENERATED.fullmatch(name) is not None


class Names:
    """Leaves out the names of Gluon's blocks where they tell no two layers apart: the outermost, and long ones."""

    def __init__(self, program: Program) -> None:
        layers = {layer_of(x.name) for x in program.parameters} - {""}
        outermost = {match[1] if (match := _BLOCK.match(name)) else "" for name in layers}
        self._dropped = outermost if len(outermost) == 1 and len(layers) > 1 else set()
        layers |= {call.name for call in program.calls if call.type == "Dropout"}
        classes: dict[str, set[str]] = {}
        for block in (block for name in layers if "/" not in name for block in _BLOCK.findall(name)):
            if len(block) >= _LONG_BLOCK_NAME:
                classes.setdefault(block.rstrip("0123456789"), set()).add(block)
        for name in sorted(classes, key=lambda name: (-len(name), name))[:20]:
            before = self._dropped
            self._dropped = before | classes[name]
            if len(set(map(self._shortened, layers))) < len(layers):
                self._dropped = before

    def layer(self, call: Call, weights: Iterable[Variable], kind: str) -> str:
        """The name in its weights, which is the one that checkpoints and training scripts use, or else its own."""
        if name := next(filter(None, (layer_of(weight.name) for weight in weights)), ""):
            return identifier(self._shortened(name), kind)
        if says_nothing(call.name, call.type) or is_generated(call.name):
            return kind
        name = call.name.removesuffix("_fwd")
        if name.startswith("/"):  # PyTorch's exporter writes "/layer1/layer1.0/conv1/Conv"
            scopes = name.split("/")[1:-1]
            name = "/".join(
                outer for outer, inner in zip(scopes, [*scopes[1:], ""]) if not inner.startswith(f"{outer}.")
            )
        return identifier(self._shortened(name), kind)

    def value(self, name: str, kind: str) -> str:
        return kind if is_generated(name) else identifier(self._shortened(name), kind)

    def label(self, name: str) -> str:
        """For a value in `forward`, if the source has a short name that a person gave it."""
        is_given = not is_generated(name) and not re.search(r"_(output|out|state)\d*$|\[", name)
        return label if is_given and len(label := self.value(name, "value")) <= 20 else ""

    def _shortened(self, name: str) -> str:
        name = _BLOCK.sub(lambda match: "" if match[1] in self._dropped else match[0], name[-200:])
        for block, short in _ABBREVIATIONS.items():
            name = re.sub(rf"(?<![^_]){block}(?=\d)", short, name)
        return name
