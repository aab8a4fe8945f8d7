"""Fourier transforms, as products with tables of sines and cosines."""

import numpy as np

from netfmt import functions as F
from netfmt.errors import UnsupportedError
from netfmt.graph.build.constants import check_table_size, constant
from netfmt.graph.build.layout import move_axis, slice_axis
from netfmt.graph.dims import Dim
from netfmt.graph.lowering.registry import decomposes
from netfmt.graph.variable import Variable
from netfmt.model.tensors import Array

# A window is `offset - (1 - offset) * cos`.
_WINDOW_OFFSETS = {"hanning": 0.5, "hamming": 0.54, "rectangular": 1.0}


def _waves(frequencies: int, size: int) -> Array:
    check_table_size(4, frequencies, size)
    return np.exp(-2j * np.pi * np.outer(np.arange(frequencies), np.arange(size)) / size)


def _fourier(x: Variable, *, signal_ndim: int, normalized: bool, inverse: bool = False) -> Variable:
    for axis in range(x.ndim - 1 - signal_ndim, x.ndim - 1):
        size = int(x.shape[axis])
        waves = _waves(size, size).conj() / size if inverse else _waves(size, size)
        if normalized:
            waves *= size ** (0.5 if inverse else -0.5)
        # The last axis of x holds real and imaginary parts, so each complex factor is a 2 x 2 block.
        blocks = np.array([[waves.real, waves.imag], [-waves.imag, waves.real]]).transpose(2, 0, 3, 1)
        weight = constant(blocks.reshape(2 * size, size, 2))
        x = move_axis(F.affine(move_axis(x, axis, -2), weight, base_axis=x.ndim - 2), -2, axis)
    return x


decomposes("FFT")(_fourier)


@decomposes("IFFT")
def inverse_fourier(x: Variable, *, signal_ndim: int, normalized: bool) -> Variable:
    return _fourier(x, signal_ndim=signal_ndim, normalized=normalized, inverse=True)


def _window(window_type: str, window_size: int, fft_size: int) -> Array:
    check_table_size(fft_size)
    offset, spare = _WINDOW_OFFSETS[window_type], fft_size - window_size
    window = offset - (1 - offset) * np.cos(2 * np.pi * np.arange(window_size) / window_size)
    return np.pad(window, (spare // 2, spare - spare // 2))


def _kernels(window: Array, inverse: bool) -> list[Variable]:
    """Convolution weights for the real parts and for the imaginary parts."""
    size = len(window)
    waves = _waves(size // 2 + 1, size) * window
    if inverse:
        waves /= size
        waves[1:-1] *= 2  # each stands for its mirror image too
    return [constant(part[:, None]) for part in (waves.real, waves.imag)]


def _overlap(window: Array, stride: int, length: Dim, margin: int) -> Variable:
    """The sum of the squared windows that cover each sample, less a margin at both ends."""
    if not isinstance(length, int):
        frames = F.constant(1, (1, 1, (length - len(window)) // stride + 1))
        sums = F.deconvolution(frames, constant(window[None, None] ** 2), stride=(stride,))
        return slice_axis(sums.reshape((1, sums.shape[2])), 1, margin, -margin or None)
    check_table_size(length)
    covered = np.zeros(length)
    for start in range(0, length - len(window) + 1, stride):
        covered[start : start + len(window)] += window**2
    return constant(covered[None, margin : length - margin])


@decomposes("STFT")
def stft(
    x: Variable,
    *,
    window_size: int,
    stride: int,
    fft_size: int,
    window_type: str,
    center: bool,
    pad_mode: str,
    as_istft_backward: bool,
) -> list[Variable]:
    window, margin = _window(window_type, window_size, fft_size), fft_size // 2 * center
    if as_istft_backward:
        x /= _overlap(window, stride, x.shape[1] + 2 * margin, margin)
    frames = (F.pad(x, (margin, margin), pad_mode) if margin else x)[:, None]
    return [F.convolution(frames, kernel, stride=(stride,)) for kernel in _kernels(window, as_istft_backward)]


@decomposes("ISTFT")
def istft(
    *parts: Variable,
    window_size: int,
    stride: int,
    fft_size: int,
    window_type: str,
    center: bool,
    pad_mode: str,
    as_stft_backward: bool,
) -> Variable:
    window, margin = _window(window_type, window_size, fft_size), fft_size // 2 * center
    kernels = _kernels(window, not as_stft_backward)
    real, imaginary = (F.deconvolution(part, kernel, stride=(stride,)) for part, kernel in zip(parts, kernels))
    padded = (real + imaginary).reshape((real.shape[0], real.shape[2]))
    length = padded.shape[1]
    x = slice_axis(padded, 1, margin, -margin or None)
    if not as_stft_backward:
        return x / _overlap(window, stride, length, margin)
    if pad_mode == "reflect" and margin:  # each margin is folded back onto the samples that it mirrors
        rest = int(length) - 3 * margin - 1
        if rest < 0:
            raise UnsupportedError("the signal is shorter than its reflected padding")
        x += F.pad(padded[:, margin - 1 :: -1], (1, rest)) + F.pad(padded[:, : -margin - 1 : -1], (rest, 1))
    return x
