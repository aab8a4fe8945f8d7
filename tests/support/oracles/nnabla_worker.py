"""Runs single functions, and archives, in real nnabla.

Where its CPU build has no kernel, the values are derived: `channel_last` from the same function on transposed data,
SyncBatchNormalization from BatchNormalization, MaxPoolingBackward from MaxPooling's gradient, and FFT from NumPy's.
"""

import jobs
import nnabla as nn
import numpy as np
from nnabla import function_bases
from nnabla.utils import nnp_graph


def output_count(name, arrays, arguments):
    if name == "split":
        return arrays[0].shape[arguments.get("axis", 0)]
    if name == "meshgrid":
        return len(arrays)
    extras = sum(arguments.get(flag, False) for flag in ("with_index", "with_inverse", "with_counts", "output_u"))
    return 1 + extras if extras and not arguments.get("only_index") else -1


def variable_of(array):
    if array is None:
        return None
    variable = nn.Variable(array.shape, need_grad=False)
    variable.data.cast(array.dtype)[...] = array
    return variable


def call(name, arrays, arguments):
    with nn.auto_forward():  # the functions whose shapes depend on the data work in no other mode
        count = output_count(name, arrays, arguments)
        outputs = getattr(function_bases, name)(*map(variable_of, arrays), **arguments, n_outputs=count)
    return [output.d.copy() for output in (outputs if isinstance(outputs, tuple) else [outputs])]


def channel_first(name, arrays, arguments):
    x = arrays[0]
    spatial = arguments.get("kernel", arguments.get("output_size"))
    channel = x.ndim - len(spatial) - 1 if spatial else arguments.get("base_axis", 1) % x.ndim
    moved = [array if array is None or array.ndim != x.ndim else np.moveaxis(array, -1, channel) for array in arrays]
    if "convolution" in name:
        moved[1] = np.moveaxis(arrays[1], -1, 1)
    if name == "warp_by_grid":
        moved[1] = arrays[1]
    return [np.moveaxis(y, channel, -1) for y in evaluate(name, moved, {**arguments, "channel_last": False})]


def fourier(name, x, signal_ndim, normalized=False):
    transform = np.fft.fftn if name == "fft" else np.fft.ifftn
    y = transform(x @ [1, 1j], axes=range(-signal_ndim, 0), norm="ortho" if normalized else None)
    return [np.stack([y.real, y.imag], axis=-1)]


def pooling_gradient(dy, x, **arguments):
    x = variable_of(x).apply(need_grad=True)
    x.grad.zero()
    y = function_bases.max_pooling(x, **arguments)
    y.forward()
    y.backward(dy.reshape(y.shape))
    return [x.g.copy()]


def evaluate(name, arrays, arguments):
    if name in ("fft", "ifft"):
        return fourier(name, *arrays, **arguments)
    if name == "sync_batch_normalization":
        return call("batch_normalization", arrays, {key: arguments[key] for key in arguments.keys() - {"group"}})
    try:
        return (
            pooling_gradient(*arrays, **arguments) if name == "max_pooling_backward" else call(name, arrays, arguments)
        )
    except RuntimeError as error:
        if arguments.get("channel_last") and "channel_last" in str(error):
            return channel_first(name, arrays, arguments)
        raise


def run_archive(path, inputs, batch_size):
    loader = nnp_graph.NnpLoader(str(path))
    network = loader.get_network(loader.get_network_names()[0], batch_size=batch_size)
    for name, array in inputs.items():
        network.inputs[name].d = array
    outputs = [network.outputs[name] for name in sorted(network.outputs, key=lambda name: (len(name), name))]
    nn.forward_all(outputs)
    return [output.d for output in outputs]


def compute(folder, job, arrays):
    if "archive" in job:
        return run_archive(folder / job["archive"], arrays, job["batch_size"])
    return evaluate(job["name"], [arrays.get(str(at)) for at in range(job["operands"])], job["arguments"])


if __name__ == "__main__":
    jobs.serve(compute)
