"""The module's layers, parameters and buffers: the lines of `__init__`, and the tensors that are loaded into them.

Each weight of the source has one home, in the layout of its first use. A later layer that wants the same layout is tied
to it, and any other use rearranges it in `forward`.
"""

import keyword
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from netfmt.formats.torch.syntax import INDENT, Snippet, call, statement, unless
from netfmt.graph.dims import require_fixed
from netfmt.graph.dtypes import FLOAT32, DType
from netfmt.graph.names import UniqueNames
from netfmt.graph.variable import Variable, stored_tensor
from netfmt.model.tensors import Array, LazyTensor, array_of

Sizes = tuple[int, ...]
# The values of a source's weight, or of something of its shape, such as a solver's state.
Reader = Callable[[Variable], Array]

_MODULE_ATTRIBUTES = """
    add_module apply bfloat16 buffers call_super_init children compile cpu cuda double dump_patches eval extra_repr
    float forward get_buffer get_extra_state get_parameter get_submodule half ipu load_state_dict modules mtia
    named_buffers named_children named_modules named_parameters parameters register_backward_hook register_buffer
    register_forward_hook register_forward_pre_hook register_full_backward_hook register_full_backward_pre_hook
    register_module register_load_state_dict_post_hook register_load_state_dict_pre_hook register_parameter
    register_state_dict_post_hook register_state_dict_pre_hook set_extra_state set_submodule share_memory state_dict
    to to_empty train training type xpu zero_grad
"""


@dataclass(frozen=True)
class Layout:
    """A weight of the source after some steps, each a "reshape" or a "permute". Equal layouts compare equal."""

    source: Variable
    steps: tuple[tuple[str, Sizes], ...] = ()

    @property
    def shape(self) -> Sizes:
        shape = require_fixed(self.source.shape)
        for kind, sizes in self.steps:
            shape = sizes if kind == "reshape" else tuple(shape[axis] for axis in sizes)
        return shape

    def reshape(self, shape: Sizes) -> "Layout":
        before = Layout(self.source, self.steps[:-1]) if self.steps and self.steps[-1][0] == "reshape" else self
        return before if before.shape == shape else Layout(self.source, (*before.steps, ("reshape", shape)))

    def permute(self, order: Sizes) -> "Layout":
        if self.steps and self.steps[-1][0] == "permute":
            return Layout(self.source, self.steps[:-1]).permute(tuple(self.steps[-1][1][axis] for axis in order))
        moved = [axis for axis in order if self.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshape(tuple(self.shape[axis] for axis in order))
        return Layout(self.source, (*self.steps, ("permute", order)))

    def steps_to(self, other: "Layout") -> list[tuple[str, Sizes]]:
        """From this layout of a weight to another: back to the source's, and on from there."""
        back = [
            (kind, Layout(self.source, self.steps[:at]).shape if kind == "reshape" else inverse_order(sizes))
            for at, (kind, sizes) in enumerate(self.steps)
        ]
        return [*reversed(back), *other.steps] if other != self else []

    def arrange(self, read: Reader) -> Array:
        array = read(self.source)
        for kind, sizes in self.steps:
            array = array.reshape(sizes) if kind == "reshape" else array.transpose(sizes)
        return array


def inverse_order(order: Sizes) -> Sizes:
    return tuple(order.index(axis) for axis in range(len(order)))


@dataclass(frozen=True, eq=False)
class StateEntry:
    """One tensor of the module. `arrange` makes it of `sources`. With no sources, it is a filler that PyTorch wants."""

    shape: Sizes
    dtype: DType
    sources: tuple[Variable, ...]
    arrange: Callable[[Reader], Array]

    @classmethod
    def filled(cls, shape: Sizes, dtype: DType, number: float) -> "StateEntry":
        return cls(shape, dtype, (), lambda read: np.full(shape, number, dtype))

    def tensor(self, read: Reader) -> LazyTensor:
        return LazyTensor(self.shape, self.dtype, lambda: np.asarray(self.arrange(read), self.dtype, order="C"))


def stored_values(weight: Variable) -> Array:
    tensor = stored_tensor(weight)
    assert tensor is not None
    return array_of(tensor)


class Members:
    """`trainable` are the weights of the source that are to get gradients."""

    def __init__(self, trainable: Collection[Variable]) -> None:
        self.trainable = trainable
        self.lines: list[str] = []
        self.tensors: dict[str, StateEntry] = {}  # by their keys in the state dict
        self.trained: list[str] = []
        self.ties: dict[str, str] = {}
        self.recurrent: set[object] = set()
        self.names = UniqueNames([*_MODULE_ATTRIBUTES.split(), *keyword.kwlist])
        self._homes: dict[Variable, tuple[str, Layout]] = {}
        self._tiable: set[str] = set()
        self._layers: dict[object, str] = {}
        self._anchors: dict[DType, str] = {}

    def has_home(self, weight: Variable) -> bool:
        return weight in self._homes

    def home(self, layout: Layout, dtype: DType, name: str) -> tuple[str, Layout]:
        """Where a weight is, and in which layout. One that no layer holds becomes a parameter or a buffer."""
        if layout.source not in self._homes:
            key = self.names.claim(name)
            empty = Snippet(call("torch.empty", *layout.shape or [()], dtype=unless(dtype, FLOAT32)))
            if layout.source in self.trainable:
                self.add(f"self.{key} = ", call("nn.Parameter", empty))
            else:
                self.add("", call("self.register_buffer", key, empty))
            self._store(key, layout, dtype, layout.source in self.trainable)
        return self._homes[layout.source]

    def layer(
        self,
        name: str,
        constructor: str,
        dtype: DType,
        parameters: Mapping[str, Layout | StateEntry],
        buffers: Mapping[str, Layout | StateEntry] | None = None,
    ) -> str | None:
        """Add a layer, or find the same one, and return its name. None if a weight is at home in another form."""
        buffers = buffers or {}
        slots = {**parameters, **buffers}
        identity = constructor, tuple((slot, x) for slot, x in slots.items() if isinstance(x, Layout) or x.sources)
        if identity[1] and identity in self._layers:
            return self._layers[identity]
        layouts = {slot: x for slot, x in slots.items() if isinstance(x, Layout)}
        homes = {slot: self._homes[x.source] for slot, x in layouts.items() if x.source in self._homes}
        # Moving a module replaces each of its buffers by itself, so those cannot be tied.
        can_tie = all(s in parameters and key in self._tiable and x == layouts[s] for s, (key, x) in homes.items())
        if not can_tie or len({x.source for x in layouts.values()}) < len(layouts):
            return None
        name = self._layers[identity] = self.names.claim(name)
        self.add(f"self.{name} = ", constructor)
        for slot, tensor in slots.items():
            if slot in homes:
                self.ties[f"{name}.{slot}"] = homes[slot][0]
                self.add(f"self.{name}.{slot} = ", f"self.{homes[slot][0]}")
            else:
                self._store(f"{name}.{slot}", tensor, dtype, slot in parameters)
        frozen = [slot for slot in parameters if not self._is_trained(parameters[slot])]
        for part in [name] if parameters and len(frozen) == len(parameters) else [f"{name}.{x}" for x in frozen]:
            self.add("", f"self.{part}.requires_grad_(False)")
        return name

    def anchor(self, dtype: DType) -> str:
        """A buffer that is moved with the module, and so tells new tensors their device and dtype."""
        if dtype not in self._anchors:
            self._anchors[dtype] = self.names.claim("anchor" if dtype == FLOAT32 else f"anchor_{dtype.name}")
        return f"self.{self._anchors[dtype]}"

    def anchor_lines(self, is_used: Callable[[str], bool]) -> list[str]:
        lines = []
        for dtype, name in self._anchors.items():
            if is_used(f"self.{name}"):
                zero = Snippet(call("torch.zeros", (), dtype=unless(dtype, FLOAT32)))
                lines += statement("", call("self.register_buffer", name, zero, persistent=False), 2)
        return (
            [f"{INDENT * 2}# Moves with the module, and gives new tensors their device and dtype.", *lines]
            if lines
            else []
        )

    def add(self, prefix: str, expression: str) -> None:
        self.lines += statement(prefix, expression, 2)

    def comment(self, text: str) -> None:
        self.lines.append(f"{INDENT * 2}# {text}")

    def _is_trained(self, tensor: Layout | StateEntry) -> bool:
        sources = [tensor.source] if isinstance(tensor, Layout) else tensor.sources
        return any(source in self.trainable for source in sources)

    def _store(self, key: str, tensor: Layout | StateEntry, dtype: DType, is_parameter: bool) -> None:
        if isinstance(tensor, Layout):
            self._homes[tensor.source] = key, tensor
            tensor = StateEntry(tensor.shape, dtype, (tensor.source,), tensor.arrange)
        self.tensors[key] = tensor
        if is_parameter:
            self._tiable.add(key)
            if self._is_trained(tensor):
                self.trained.append(key)
