"""Why a network would fail on a board. The runtime checks almost nothing, so it gives wrong numbers or crashes."""

import math
from collections.abc import Iterator
from typing import Literal

from netfmt.errors import NetfmtError, UnsupportedError, collecting_warnings, listed
from netfmt.formats.nnb.dataflow import clears_buffer, follow_buffers, operands_of
from netfmt.formats.nnb.encodings import BITS, FIXED8, FIXED16, FLOAT32, SIGN
from netfmt.formats.nnb.file import Function, Memory, Network, View
from netfmt.formats.nnb.function_ids import KERNELS, OLD_AVERAGE_POOLING, ONE_TO_ONE, PAIRWISE, POOLINGS
from netfmt.formats.nnb.reading import program_of, scalar_fraction_bits
from netfmt.graph.catalogue import spec_of

Level = Literal["error", "warning", "note"]
Fault = tuple[Level, str]

RAM_BYTES = 1536 * 1024
ARDUINO_RAM_BYTES = 768 * 1024
MOST_BUFFERS = 16
# The runtime allocates between 130 and this many bytes for each function.
BOOKKEEPING_BYTES = 480
# The fast Convolution counts the pixels of a map in a signed 16-bit number, and the fast Affine its sizes unsigned.
MOST_FAST_PIXELS = 2**15 - 1
_MOST_INTEGER_AFFINE_WIDTH = 2**16 - 1
_SPRESENSE_LEVEL, _SDK_2_4_LEVEL, _LAST_RUNTIME_LEVEL = 39, 37, 44


def faults_of(network: Network, file_bytes: int) -> list[Fault]:
    """All that stands between a file and right answers on Spresense."""
    faults = [*_loading_faults(network), *ram_faults(network, file_bytes), *running_faults(network)]
    if not follow_buffers(network).problems:  # those are in the outline
        try:
            with collecting_warnings():
                program_of(network)
        except UnsupportedError:
            pass
        except NetfmtError as error:
            faults.append(("error", f"the runtime trusts the file's shapes, and they are wrong: {error}"))
    return faults


def _loading_faults(network: Network) -> Iterator[Fault]:
    level = network.api_level
    if level > _SPRESENSE_LEVEL:
        who = "no runtime loads it" if level > _LAST_RUNTIME_LEVEL else "Spresense does not load it"
        yield "error", f"its API level is {level}, so {who}. Spresense goes up to {_SPRESENSE_LEVEL}"
    elif level > _SDK_2_4_LEVEL:
        yield "note", f"its API level is {level}, which Spresense's SDK 2.4 does not load"
    if network.version > 2:
        yield "note", f"version {network.version} needs Spresense's SDK 1.3 or later"
    if len(network.buffers) > MOST_BUFFERS:
        count = len(network.buffers)
        yield "error", f"it has {count:,} buffers, and Spresense reports more than {MOST_BUFFERS} as lack of memory"


def ram_faults(network: Network, file_bytes: int) -> Iterator[Fault]:
    total = file_bytes + sum(memory.size for memory in network.buffers)
    need = f"the file and its buffers take {total:,} bytes"
    bookkeeping = BOOKKEEPING_BYTES * len(network.functions)
    if total > RAM_BYTES:
        yield "error", f"{need}, and Spresense has {RAM_BYTES:,} bytes of RAM"
    elif total + bookkeeping > RAM_BYTES:
        yield "warning", f"{need} and the runtime up to {bookkeeping:,} more, of Spresense's {RAM_BYTES:,} bytes of RAM"
    elif total > ARDUINO_RAM_BYTES:
        yield "note", f"{need}, more than the {ARDUINO_RAM_BYTES:,} bytes of RAM that an Arduino sketch has by default"


def running_faults(network: Network) -> Iterator[Fault]:
    """One fault for all the functions that share a cause."""
    groups: dict[Fault, dict[str, None]] = {}
    found = [(function.name, fault) for function in network.functions for fault in _function_faults(function)]
    for name, fault in (*found, *_memory_faults(network)):
        groups.setdefault(fault, {})[name] = None
    for (level, reason), names in groups.items():
        yield level, f"{listed(names, 3)}: {reason}"


def _function_faults(function: Function) -> Iterator[Fault]:
    if function.type not in KERNELS:
        yield "error", f"the runtime has no kernel for {function.type}, so the first pass fails"
        return
    if not function.outputs or len(function.inputs) < sum(not port.optional for port in spec_of(function.type).inputs):
        yield "error", "it lacks an input or its output"
        return
    for reason in traps(function):
        yield "error", reason
    for reason in _doubts(function):
        yield "warning", reason


def traps(function: Function) -> Iterator[str]:
    """Why the kernel of a function would crash or be wrong, whatever the data."""
    yield from _argument_traps(function)
    if function.type in ("Affine", "Convolution"):
        yield from _layer_traps(function)
    if not function.is_float:
        yield from _fixed_point_traps(function)


def _argument_traps(function: Function) -> Iterator[str]:
    kind, get, x, y = function.type, function.arguments.get, function.inputs[0], function.outputs[0]
    axes = get("axes", ())
    if kind == "DepthwiseConvolution":
        yield "DepthwiseConvolution crashes on 32-bit processors. Convolution with a group for each channel works"
    if get("channel_last"):
        yield "the runtime ignores channel_last"
    sums_last_axis = kind == "Sum" and axes == (-1,) and not get("keep_dims")
    if min(get("axis", 0), get("base_axis", 0), *axes) < 0 and not sums_last_axis:
        yield "the runtime does not understand a negative axis"
    if kind == "Sum" and list(axes) != sorted(axes):
        yield "Sum needs its axes in rising order"
    if kind == "Slice":
        starts = zip(reversed(get("start", ())), reversed(x.shape))
        if min(get("step", ()), default=1) < 1 or any(-size < start < 0 for start, size in starts):
            yield "Slice is wrong for a negative start or step"
    if kind in POOLINGS and len(get("kernel", ())) not in (2, 3):
        yield "pooling needs a kernel of 2 or 3 axes"
    if kind == "Pad" and get("mode") == "repeat":
        yield 'Pad has no "repeat" mode'
    if kind == "Dropout" and get("p"):
        yield "Dropout multiplies by 1 - p, so it must be left out for inference"
    if get("update_running_mean"):
        yield "MeanSubtraction never updates its mean"
    if kind == "BatchNormalization" and (len(function.inputs) != 5 or len(axes) != 1):
        yield "BatchNormalization needs all five inputs and one axis"
    if kind in PAIRWISE and (not y.shape or any(len(view.shape) != len(y.shape) for view in function.inputs)):
        yield "arithmetic on two inputs needs equal ranks of 1 or more"
    if kind == "BatchMatmul" and (get("transpose_a") or get("transpose_b")):
        yield "BatchMatmul transposes its inputs in place, again on every pass"
    if kind == "BatchMatmul" and x.shape[:-2] != function.inputs[1].shape[:-2]:
        yield "BatchMatmul does not broadcast"


def _layer_traps(function: Function) -> Iterator[str]:
    (x, weight, *bias), y = function.inputs, function.outputs[0]
    if not bias and (function.is_fast if function.type == "Affine" else function.is_integer):
        yield "the kernel reads a bias even when there is none"
    if function.type == "Affine":
        axis = function.arguments["base_axis"]
        if bias and function.is_fast and function.is_float and bias[0].size < y.size and math.prod(x.shape[:axis]) > 1:
            yield "Spresense's float Affine reads another bias for each row, so all rows but the first are wrong"
        width = max(math.prod(x.shape[axis:]), math.prod(y.shape[axis:]))
        if function.is_fast and function.is_integer and width > _MOST_INTEGER_AFFINE_WIDTH:
            yield f"Spresense's fixed-point Affine is wrong past {_MOST_INTEGER_AFFINE_WIDTH:,} inputs or outputs"
    elif function.is_fast:
        if len(function.types) > 1:
            yield "Spresense's Convolution reads its bias as the type of its input"
        if max(math.prod(x.shape[-2:]), math.prod(y.shape[-2:])) > MOST_FAST_PIXELS:
            yield f"Spresense's Convolution is wrong on a map of more than {MOST_FAST_PIXELS:,} pixels"
    elif len(function.types) > 1:
        first = next((view.encoding.type for view in function.inputs if view.encoding.type != FLOAT32), None)
        if first == y.encoding.type:
            yield "with this mixture of types, Convolution reads all its inputs as integers"
    if bias and function.is_integer:
        if max(y.encoding.q, bias[0].encoding.q) > x.encoding.q + weight.encoding.q:
            yield "the output or the bias has more fraction bits than the input and the weight together"
        if not function.is_fast and bias[0].encoding.q != y.encoding.q:
            yield "the runtime's own kernel needs the same fraction bits in the bias and the output"


def _fixed_point_traps(function: Function) -> Iterator[str]:
    kind, first, last, y = function.type, *(view.encoding for view in _ends(function))
    if kind in ("Concatenate", "BatchMatmul"):
        yield f"{kind} is wrong in fixed point"
    if any(view.encoding.type == SIGN for view in function.outputs):
        yield "SIGN is for parameters only"
    if not function.is_integer:
        return
    if kind in ("Add2", "Sub2") and first.q != last.q:
        yield f"with unequal fraction bits, {kind} is wrong from the second pass on"
    if (kind == "Mul2" and y.q > first.q + last.q) or (
        kind == "Div2" and not 0 <= y.q + last.q - first.q <= BITS[y.type]
    ):
        yield f"{kind} cannot reach the fraction bits of its output from those of its inputs"
    if kind in ("AddScalar", "MulScalar"):
        q = scalar_fraction_bits(function)
        if not abs(function.arguments["val"]) * 2**q + 0.5 < 2 ** (BITS[y.type] - 1):
            yield f"the constant of {kind} overflows the fixed-point form that the kernel gives it"
        if kind == "MulScalar" and y.q > first.q + q:
            yield "MulScalar cannot reach the fraction bits of its output from those of its input"
    if kind in POOLINGS and y.type == FIXED8:
        kernel = function.arguments["kernel"]
        if kind != "MaxPooling" and math.prod(kernel) > 256:
            yield "FIXED8 pooling sums in 16 bits, which can overflow past 256 elements"
        if len(kernel) == 3 and first.q != y.q:
            yield "FIXED8 pooling over 3 axes needs the same fraction bits in its input and output"


def _ends(function: Function) -> tuple[View, View, View]:
    return function.inputs[0], function.inputs[-1], function.outputs[0]


def _doubts(function: Function) -> Iterator[str]:
    """What is wrong only on some data, or on other runtimes."""
    kind, get, (x, _, y) = function.type, function.arguments.get, _ends(function)
    if function.id == OLD_AVERAGE_POOLING and not get("including_pad") and any(get("pad", ())):
        yield "below API level 4, AveragePooling counts the padding whatever its flag says"
    if kind in ("BinarySigmoid", "BinaryTanh"):
        yield f"{kind} takes an input of exactly 0 as positive, where nnabla takes it as negative"
    if kind.startswith(("BinaryConnect", "BinaryWeight")):
        yield "it uses the stored binary weights, which are stale if no forward pass followed the last update"
    if kind == "BatchNormalization" and get("batch_stat"):
        yield "it uses the statistics of the batch, and overwrites the running ones in the loaded file"
    if kind == "Convolution" and y.encoding.type == FLOAT32 and not function.is_float:
        yield "on fixed-point inputs or weights, a float Convolution is slow, and wrong in runtimes after Spresense's"
    if kind == "Convolution" and not function.is_fast and function.types == {FIXED8}:
        yield "the runtime's own FIXED8 Convolution truncates after each input channel, which loses much precision"
    if kind == "AveragePooling" and function.is_integer and y.encoding.q > x.encoding.q:
        yield "an average that its output cannot hold wraps around"
    sums_in_32_bits = function.is_fast and function.types == {FIXED16}
    if sums_in_32_bits and x.encoding.q + function.inputs[1].encoding.q - y.encoding.q > 16:
        yield "its 32-bit sum wraps around at values that its output could hold"


def may_overwrite(function: Function, view: View) -> bool:
    """Whether the output of a function may share the memory of this input."""
    y, get = function.outputs[0], function.arguments.get
    if len(function.outputs) > 1 or view.encoding.type != y.encoding.type:
        return False
    if function.type in PAIRWISE:
        return view.shape == y.shape
    halves = function.type == "MaxPooling" and get("kernel") == get("stride") == (2, 2) and not any(get("pad", ()))
    return view is function.inputs[0] and (function.type in ONE_TO_ONE or halves)


def _writes_zeros(function: Function) -> bool:
    if function.type != "Pad" or len(function.inputs) != 1 or function.arguments["constant_value"]:
        return clears_buffer(function)
    data = function.inputs[0].memory.data
    return data is not None and len(data) <= 4 and not any(data)


def _memory_faults(network: Network) -> Iterator[tuple[str, Fault]]:
    inputs, written = set(network.inputs), network.written_memories
    unseen = {view.memory for view in network.inputs}
    writers: dict[Memory, Function] = {}
    alias: Fault = "error", "it reads an input's buffer as another variable, and Spresense leaves that buffer empty"
    for function in network.functions:
        name, operands = function.name, [view for _, view in operands_of(function)]
        targets = {view.memory for view in function.outputs}
        if any(view.byte_count > view.memory.size for view in (*operands, *function.outputs)):
            yield name, ("error", "a variable is larger than its buffer or its block")
        if any(view.memory in unseen and view not in inputs for view in operands):
            yield name, alias
        if any(view in inputs and view.memory not in unseen for view in operands):
            yield name, ("warning", "it reads an input whose buffer was reused, which is safe only on Spresense")
        if any(view.memory in targets and not may_overwrite(function, view) for view in operands):
            yield name, ("error", "its output overwrites an input that it has yet to read")
        if function.type == "Affine" and len(operands) > 1 and operands[1].memory in written:
            yield name, ("warning", "its weight is computed, and the kernel reads that as (outputs, inputs)")
        if function.type == "BatchMatmul" and not all(m in writers and _writes_zeros(writers[m]) for m in targets):
            yield (
                name,
                ("error", "BatchMatmul adds to its output without clearing it, so it is wrong by the second pass"),
            )
        unseen -= targets
        writers |= dict.fromkeys(targets, function)
    for position, view in enumerate(network.outputs):
        if view.memory in unseen and view not in inputs:
            yield f"y{position}", alias
    for prefix, views in ("x", network.inputs), ("y", network.outputs):
        for position, view in enumerate(views):
            if view.encoding.is_fixed:
                yield f"{prefix}{position}", ("note", f"the caller sees raw integers of {view.encoding}")
