"""Chooses the type and the fraction bits of every tensor, within the rules of the runtime's kernels."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from netfmt.errors import UsageError, listed, option, warn
from netfmt.formats.nnb.encodings import BITS, FIXED8, FIXED16, FLOAT32, MOST_FRACTION_BITS, SIGN, Encoding
from netfmt.formats.nnb.faults import BOOKKEEPING_BYTES, MOST_FAST_PIXELS
from netfmt.formats.nnb.function_ids import SELECTING
from netfmt.formats.nnb.lowering import Lowered
from netfmt.formats.nnb.rounding import rounded_weight
from netfmt.formats.nnb.settings import Pin, Settings
from netfmt.formats.nnb.spread import EVERYTHING, Interval, Spread
from netfmt.graph.dims import require_fixed
from netfmt.graph.variable import Call, Variable, producer, stored_tensor
from netfmt.model.tensors import Array, array_of

_LINEAR = ("Affine", "Convolution")
WEIGHTED = (*_LINEAR, "Deconvolution")
# These gain nothing from a finer output than their input. The second kind is wrong with one, or saturates before it.
_KEEPING_Q = (*SELECTING, "Pad", "Shift", "Maximum2", "Minimum2", "MaximumScalar", "MinimumScalar", "Abs")
_NEEDING_ONE_Q = ("Add2", "Sub2", "AddScalar", "AveragePooling")
# All that stay in fixed point between two quantized layers. The rest write floats.
_FOLLOWING = (
    *_KEEPING_Q,
    *_NEEDING_ONE_Q,
    *("Mul2", "MulScalar", "RSubScalar", "BatchNormalization", "LeakyReLU", "PReLU", "ELU", "SELU", "CELU", "CReLU"),
    *("Sigmoid", "Swish", "Tanh", "Concatenate"),
)
# The fraction bits of the input and the weight, with the integer bits of the sum. That leaves 2 of 31 spare.
_SUM_BITS = 29
# An average of so many values is far finer than they are, and its floats take little room.
_WIDE_AVERAGE = 8
# What a value may lose for its other readers, so that a Concatenate need not truncate it.
_BITS_GIVEN_UP = 2


@dataclass
class Encodings:
    """How each call reads and writes. The writer converts a value that is held in another way.

    `noise` estimates what each layer with quantized weights loses in them and in its output. `weights` are to be
    stored in place of the Program's own. `nonnegative` are the values that no sample took below 0, and
    `worth_rounding` those that may take two more functions to be rounded instead of truncated.
    """

    inputs: dict[Call, list[Encoding]] = field(default_factory=dict)
    outputs: dict[Call, list[Encoding]] = field(default_factory=dict)
    noise: dict[str, float] = field(default_factory=dict)
    weights: dict[Variable, Array] = field(default_factory=dict)
    nonnegative: set[Variable] = field(default_factory=set)
    worth_rounding: set[Variable] = field(default_factory=set)


def root_of(x: Variable) -> Variable:
    """A Reshape is another view of the same memory, so it has no encoding of its own."""
    while (call := producer(x)) and call.type == "Reshape":
        x = call.present_inputs[0]
    return x


def has_fast_kernel(call: Call) -> bool:
    """Whether Spresense's own kernel can get an Affine or a Convolution right."""
    if call.type != "Convolution":
        return call.type == "Affine"
    pixels = max(int(math.prod(x.shape[-2:])) for x in (call.present_inputs[0], call.outputs[0]))
    return call.arguments["dilation"] == (1, 1) and pixels <= MOST_FAST_PIXELS


def choose_encodings(lowered: Lowered, settings: Settings, spreads: Mapping[Variable, Spread]) -> Encodings:
    """`spreads` has the inputs and the computed values, or nothing if there was no calibration."""
    return _Chooser(lowered, settings, spreads).encodings()


# A tensor in one of the types. It has one q there, for all the calls that use it so.
Use = tuple[Variable, str]


class _Chooser:
    def __init__(self, lowered: Lowered, settings: Settings, spreads: Mapping[Variable, Spread]) -> None:
        self.lowered, self.settings, self.spreads = lowered, settings, dict(spreads)
        self.calls = [call for call in lowered.program.calls if call.type != "Reshape"]
        self.ends = {root_of(y) for y in lowered.program.outputs.values()}
        self.readers: dict[Variable, list[Call]] = defaultdict(list)
        for call in self.calls:
            for x in call.present_inputs:
                self.readers[root_of(x)].append(call)
        self.pins = self._pins()
        self.needed: dict[Variable, Interval] = {}
        self.leads_to_layer: set[Variable] = set()
        self._look_ahead()
        self.held: dict[Variable, str] = {}
        self.uses: dict[Call, tuple[list[Use], list[Use]]] = {}
        self.q: dict[Use, int] = {}
        self.too_wide: dict[str, None] = {}

    def encodings(self) -> Encodings:
        for call in self.calls:
            operands, results = [root_of(x) for x in call.present_inputs], call.outputs
            input_types, output_types = self._layer_types(call) if call.type in _LINEAR else self._other_types(call)
            self.uses[call] = list(zip(operands, input_types)), list(zip(results, output_types))
            self.held |= dict(zip(results, output_types))
        for inputs, outputs in self.uses.values():
            self.q |= {use: self._first_q(*use) for use in (*inputs, *outputs) if use not in self.q}
        self._keep_to_the_rules()
        self._warn()
        chosen = Encodings(nonnegative={x for x, spread in self.spreads.items() if spread.low >= 0})
        chosen.worth_rounding = self._worth_rounding()
        for call, (inputs, outputs) in self.uses.items():
            chosen.inputs[call] = [Encoding(kind, self.q[x, kind]) for x, kind in inputs]
            chosen.outputs[call] = [Encoding(kind, self.q[y, kind]) for y, kind in outputs]
            if call.type in _LINEAR and self._is_integer(call):
                chosen.inputs[call][2:] = chosen.outputs[call][: len(inputs) - 2]  # the bias is like the output
            if call.type in _LINEAR and (weight := self._rounded_weight(call, chosen.inputs[call])) is not None:
                chosen.weights[inputs[1][0]] = weight
            if call.type in WEIGHTED and chosen.inputs[call][1].is_fixed:
                tensors = zip((*inputs[:2], *outputs), (*chosen.inputs[call][:2], *chosen.outputs[call]))
                noise = sum(self._noise(x, encoding) for (x, _), encoding in tensors)
                layer = self.lowered.layers[call]
                chosen.noise[layer] = chosen.noise.get(layer, 0) + noise
        return chosen

    def _worth_rounding(self) -> set[Variable]:
        """Not what is also read as floats, which would take a buffer more, nor the input of each step of a loop."""
        floats = {x for inputs, _ in self.uses.values() for x, kind in inputs if kind == FLOAT32}
        layers = (inputs for call, (inputs, _) in self.uses.items() if call.type in _LINEAR)
        steps = {x for (x, _), (weight, _), *_ in layers if len(self.readers[weight]) > 1}
        return self.readers.keys() - floats - steps - self.ends

    def _rounded_weight(self, call: Call, encodings: list[Encoding]) -> Array | None:
        """None where the nearest values will do: in 16 bits, with no samples, or for a weight that layers share."""
        x, weight, *bias = call.present_inputs
        spread = self.spreads.get(root_of(x))
        if encodings[1].type != FIXED8 or not (spread and spread.samples and spread.reach() < math.inf):
            return None
        if len(self.readers[weight]) != 1 or stored_tensor(weight) is None:
            return None
        error = np.zeros(require_fixed(weight.shape[1:] if call.type == "Affine" else weight.shape[:1]))
        if bias and encodings[2].is_fixed and stored_tensor(bias[0]) is not None:
            error = bias[0].d - encodings[2].nearest(bias[0].d)
        return rounded_weight(call, np.stack(spread.samples), weight.d, error, encodings[1])

    # What is known of each tensor

    def _pins(self) -> dict[Variable, Pin]:
        """A weight may have lost its name on the way, so it is also looked up through its layer."""
        program, given = self.lowered.program, self.settings.pins
        named = [(x.name, x) for call in program.calls for x in (*call.present_inputs, *call.outputs)]
        named += [*program.inputs.items(), *program.outputs.items()]
        for call in self.calls:
            origin = self.lowered.origins.get(self.lowered.layers[call])
            if call.type in WEIGHTED and origin and origin.type.endswith(("Affine", "onvolution")):
                weight = origin.present_inputs[2 if origin.type.startswith("Binary") else 1]
                named.append((weight.name, call.present_inputs[1]))
        pins = {root_of(x): given[name] for name, x in named if name in given}
        for x, pin in pins.items():
            if pin.type == SIGN and (stored_tensor(x) is None or (np.abs(x.d) != 1).any()):
                raise UsageError(f'{self.settings.file_name}: "{x.name}" cannot be SIGN: it is no weight of +1 and -1')
            if pin.type in (FIXED16, FIXED8) and pin.q is None and self._spread(x) is None:
                raise UsageError(
                    f'{self.settings.file_name}: "{x.name}" needs its fraction bits, as in {pin.type.upper()}_4, '
                    f"or {option('calibration')} to choose them from"
                )
        return pins

    def _spread(self, x: Variable) -> Spread | None:
        if x not in self.spreads and (tensor := stored_tensor(x)) is not None:
            self.spreads[x] = Spread.of(array_of(tensor))
        return self.spreads.get(x)

    def _noise(self, x: Variable, encoding: Encoding) -> float:
        spread = self._spread(x)
        return spread.noise(encoding, self.needed.get(x, EVERYTHING)) if spread and encoding.is_fixed else 0.0

    def _is_kept(self, call: Call) -> bool:
        return self.lowered.layers[call] in self.settings.keep_float

    def _is_quantized_layer(self, call: Call) -> bool:
        return call.type in _LINEAR and not self._is_kept(call)

    def _look_ahead(self) -> None:
        """Saturation is harmless past the bounds of the ReLU or the Tanh that follows."""
        for call in reversed(self.calls):
            for y in call.outputs:
                readers = self.readers[y]
                intervals = [self._interval_read_by(reader) for reader in readers]
                # The runtime's own Convolution adds up in its output, where a partial sum must not saturate.
                if readers and y not in self.ends and (call.type != "Convolution" or self._is_fast(call)):
                    self.needed[y] = min(low for low, _ in intervals), max(high for _, high in intervals)
                if any(self._is_quantized_layer(r) or self.leads_to_layer.intersection(r.outputs) for r in readers):
                    self.leads_to_layer.add(y)

    def _interval_read_by(self, call: Call) -> Interval:
        low, high = self.needed.get(call.outputs[0], EVERYTHING)
        if call.type in ("ReLU", "MaximumScalar"):
            return max(low, call.arguments.get("val", 0)), high
        if call.type == "MinimumScalar":
            return low, min(high, call.arguments["val"])
        if call.type in ("Tanh", "Sigmoid"):
            flat = (4 if call.type == "Tanh" else 8) * (1 if self.settings.quantize == FIXED8 else 2)
            return -flat, flat
        return (low, high) if call.type in (*SELECTING, "Concatenate") and len(call.outputs) == 1 else EVERYTHING

    def _is_fast(self, call: Call) -> bool:
        return has_fast_kernel(call) and not self.settings.implements.get(self.lowered.layers[call])

    def _can_be(self, x: Variable, kind: str) -> bool:
        if x in self.pins:
            return self.pins[x].type == kind
        spread = self._spread(x) if self.settings.quantize else None
        return spread is not None and spread.fits(kind, self.needed.get(x, EVERYTHING))

    # Types

    def _as_held(self, x: Variable) -> str:
        """A stored tensor stays float unless it has a pin, or is the weight of a layer."""
        return self.pins[x].type if x in self.pins and stored_tensor(x) is not None else self.held.get(x, FLOAT32)

    def _layer_types(self, call: Call) -> tuple[list[str], list[str]]:
        (x, weight, *bias), y = map(root_of, call.present_inputs), call.outputs[0]
        quantize, count = self.settings.quantize, 2 + len(bias)
        floats = [FLOAT32] * count, [FLOAT32]
        if self._is_kept(call):
            return floats
        kinds = [self.pins[weight].type] if weight in self.pins else [quantize, FIXED16] if quantize else []
        kinds = [kind for kind in kinds if kind != FLOAT32 and self._can_be(weight, kind)]
        for kind in kinds:
            is_precise = kind == FIXED16 or self._is_fast(call) or weight in self.pins
            bias_fits = all((spread := self._spread(each)) and spread.widest_q(kind) >= 0 for each in bias)
            is_integer = kind != SIGN and is_precise and bias_fits and self._can_be(x, kind) and self._can_be(y, kind)
            if call.type == "Affine":
                # In 8 bits, the last layer gives floats, so that no two classes tie.
                if is_integer and (kind == FIXED16 or y in self.leads_to_layer or y in self.pins):
                    return [kind] * count, [kind]
                return [self._as_held(x), kind, FLOAT32][:count], [self._pinned_output(y)]
            if is_integer:
                return [kind] * count, [kind]
        if kinds and weight in self.pins:
            return [FLOAT32, kinds[0], FLOAT32][:count], [FLOAT32]
        if quantize and not any(each in self.pins for each in (x, weight, y)):
            self.too_wide[self.lowered.layers[call]] = None
        return floats

    def _pinned_output(self, y: Variable) -> str:
        return self.pins[y].type if y in self.pins and y not in self.ends else FLOAT32

    def _other_types(self, call: Call) -> tuple[list[str], list[str]]:
        operands = [root_of(x) for x in call.present_inputs]
        if call.type == "Concatenate":
            kind = self._joined_type(call)
            return [kind] * len(operands), [kind]
        if self._is_float_only(call) or (self._is_kept(call) and call.type in WEIGHTED):
            return [FLOAT32] * len(operands), [FLOAT32] * len(call.outputs)
        inputs, quantize = [self._as_held(x) for x in operands], self.settings.quantize
        if call.type == "Deconvolution" and operands[1] not in self.pins and stored_tensor(operands[1]) is not None:
            inputs[1] = quantize if quantize and self._can_be(operands[1], quantize) else FLOAT32
        fixed = next((kind for kind in inputs if kind in (FIXED16, FIXED8)), None)
        return inputs, [self._output_type(call, y, fixed) for y in call.outputs]

    def _joined_type(self, call: Call) -> str:
        """In fixed point a Concatenate takes up to two functions for each part, which must not outweigh its floats."""
        parts, y, quantize = [root_of(x) for x in call.present_inputs], call.outputs[0], self.settings.quantize
        pays = 4 * int(y.size) >= 2 * len(parts) * BOOKKEEPING_BYTES
        if not quantize or not pays or self._is_kept(call) or y in self.ends or y not in self.leads_to_layer:
            return FLOAT32
        return next((kind for kind in (quantize, FIXED16) if all(self._can_be(x, kind) for x in (*parts, y))), FLOAT32)

    def _is_float_only(self, call: Call) -> bool:
        return call.type == "BatchMatmul" or (call.type == "Concatenate" and self._joined_type(call) == FLOAT32)

    def _output_type(self, call: Call, y: Variable, of_input: str | None) -> str:
        if self._is_kept(call) or y in self.ends or call.type not in _FOLLOWING:
            return FLOAT32
        if y in self.pins:
            return self.pins[y].type
        if call.type == "AveragePooling" and int(call.present_inputs[0].size) >= _WIDE_AVERAGE * int(y.size):
            return FLOAT32
        readers, kind = self.readers[y], of_input or self.settings.quantize
        if not kind or not self._can_be(y, kind):
            return FLOAT32
        if not of_input:  # this saves the function that would convert it, but truncates, which 8 bits cannot afford
            return kind if kind == FIXED16 and readers and all(map(self._is_quantized_layer, readers)) else FLOAT32
        stays_fixed = any(
            self._is_quantized_layer(reader) or (reader.type in _FOLLOWING and not self._is_float_only(reader))
            for reader in readers
        )
        is_useful = call.type in SELECTING or (y in self.leads_to_layer and stays_fixed)
        return kind if is_useful and not (readers and all(map(self._is_float_only, readers))) else FLOAT32

    # Fraction bits

    def _first_q(self, x: Variable, kind: str) -> int:
        if kind not in (FIXED16, FIXED8):
            return 0
        if (q := self._pinned_q((x, kind))) is not None:
            return q
        spread = self._spread(x)
        assert spread is not None
        is_stored = stored_tensor(x) is not None
        q = spread.best_q(kind, self.needed.get(x, EVERYTHING), is_complete=is_stored)
        # The range ends one step short of a power of two, which would shrink every +1 of a binary weight.
        if is_stored and q and spread.high > Encoding(kind, q).bounds[1]:
            return q - 1 if np.array_equal(Encoding(kind, q - 1).nearest(x.d), x.d) else q
        return q

    def _pinned_q(self, use: Use) -> int | None:
        pin = self.pins.get(use[0])
        return pin.q if pin and pin.type == use[1] else None

    def _is_integer(self, call: Call) -> bool:
        inputs, outputs = self.uses[call]
        return {kind for _, kind in (*inputs, *outputs)} in ({FIXED16}, {FIXED8})

    def _keep_to_the_rules(self) -> None:
        """Every rule can be met by fewer fraction bits somewhere, so they are lowered until none is broken."""
        calls = [call for call in self.calls if self._is_integer(call)]
        before = None
        while before != self.q:
            before = dict(self.q)
            for call in (*calls, *reversed(calls)):
                inputs, outputs = self.uses[call]
                uses = [*inputs, *outputs]
                is_free = all(self._pinned_q(use) is None for use in uses)
                if call.type in _NEEDING_ONE_Q or (call.type in _KEEPING_Q and is_free):
                    self.q |= dict.fromkeys(uses, min(self.q[use] for use in uses))
                if call.type == "Concatenate" and is_free:
                    self._fit_parts(inputs, outputs[0])
                if call.type in _LINEAR:
                    self._fit_sum(inputs, outputs[0])
                if call.type in (*_LINEAR, "Mul2"):
                    self.q[outputs[0]] = min(self.q[outputs[0]], self.q[inputs[0]] + self.q[inputs[1]])

    def _fit_parts(self, parts: list[Use], output: Use) -> None:
        """A part is better computed with the output's q than truncated to it, unless other readers would lose much."""
        q = self.q[output] = min(self.q[use] for use in (*parts, output))
        for use in parts:
            if len(self.readers[use[0]]) == 1 or self.q[use] <= q + _BITS_GIVEN_UP:
                self.q[use] = q

    def _fit_sum(self, inputs: list[Use], output: Use) -> None:
        """The output's encoding must hold the bias too. A sum of FIXED16 products must not wrap at 32 bits."""
        (x, weight, *bias), kind = inputs, output[1]
        spreads = [spread for each, _ in (output, *bias) if (spread := self._spread(each))]
        for each, _ in bias:
            self.q[output] = min(self.q[output], self.spreads[each].widest_q(kind))
        if kind != FIXED16:
            return
        if output[0] in self.spreads:
            integer_bits = max(BITS[kind] - 1 - spread.widest_q(kind) for spread in spreads)
        else:
            integer_bits = BITS[kind] - 2 - self.q[output]
        # An output that a neighbour made coarser holds more than its samples, and the sum must not wrap before it.
        most = min(_SUM_BITS - max(integer_bits, 0), self.q[output] + BITS[kind])
        while self.q[x] + self.q[weight] > max(most, 0):
            self.q[max((use for use in (weight, x) if self.q[use]), key=self._spare_bits)] -= 1

    def _spare_bits(self, use: Use) -> tuple[bool, int]:
        """Ranks a tensor by how little it needs its last bit. One that the settings fix gives way last."""
        spread = self._spread(use[0])
        return self._pinned_q(use) is None, self.q[use] - (spread.widest_q(use[1]) if spread else MOST_FRACTION_BITS)

    def _warn(self) -> None:
        if self.too_wide:
            warn(f"{listed(self.too_wide)} stays in float, because fixed point cannot hold its values")
        name = self.settings.file_name
        used = {use for inputs, outputs in self.uses.values() for use in (*inputs, *outputs)}
        biases = {inputs[2][0] for call, (inputs, _) in self.uses.items() if call.type in WEIGHTED and inputs[2:]}
        pins = {x: pin for x, pin in self.pins.items() if pin.type != FLOAT32}
        ports = {*self.lowered.program.inputs.values(), *self.ends}
        if fixed_ports := [x.name for x in pins if x in ports]:
            warn(f"{name}: inputs and outputs stay float for the caller, {listed(fixed_ports)} too")
        changed, saturated = [], []
        for x, pin in pins.items():
            use = x, pin.type
            if x in biases or (x in ports and use not in used):
                continue
            if use not in used or (pin.type != SIGN and pin.q not in (None, self.q[use])):
                changed.append(x.name)
            elif pin.type != SIGN and (spread := self._spread(x)):
                is_cut = self.q[use] > spread.widest_q(pin.type) and (pin.q is not None or not self.q[use])
                saturated += [x.name] if is_cut and stored_tensor(x) is not None else []
        if changed:
            warn(f"{name}: {listed(changed)} got fewer fraction bits or float, because a kernel is wrong otherwise")
        if saturated:
            warn(f"{name}: the type of {listed(saturated)} cannot hold its largest values, so they saturate")
