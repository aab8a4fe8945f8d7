"""Fourier transforms as matrix products, since nnabla has no FFT on a CPU. The last axis holds (real, imaginary)."""

from typing import Any

import numpy as np

from netfmt import limits
from netfmt.formats.onnx.importing.node import imports, only
from netfmt.formats.onnx.importing.values import OnlyInOnnx
from netfmt.graph.build.arithmetic import matmul, multiply
from netfmt.graph.build.constants import constant
from netfmt.graph.build.indexing import take
from netfmt.graph.build.layout import move_axis, reshape, unsqueeze
from netfmt.graph.build.windows import taps
from netfmt.graph.operators import Window
from netfmt.graph.shapes.checks import from_start
from netfmt.graph.variable import Variable

_LARGEST_MATRIX = 1 << 25


@imports("DFT")
def dft(
    x: Variable, *, version: int, dft_length: Any = None, axis: Any = None, inverse: int = 0, onesided: int = 0
) -> Variable:
    axis = from_start((-2 if version >= 20 else 1) if axis is None else only(axis), x.ndim)
    size = int(x.shape[axis])
    length = only(dft_length) or (2 * (size - 1) if inverse and onesided else size)
    return move_axis(_transformed(move_axis(x, axis, -2), length, bool(inverse), bool(onesided)), -2, axis)


@imports("STFT")
def stft(
    signal: Variable, window: Variable | None = None, *, frame_step: Any, frame_length: Any = None, onesided: int = 1
) -> Variable:
    signal = unsqueeze(signal, [2]) if signal.ndim == 2 else signal
    length = only(frame_length) or int(window.size if window else signal.shape[1])
    frames = take(signal, taps(Window(length, only(frame_step)), signal.shape[1]), 1, from_end=False)
    return _transformed(multiply(frames, unsqueeze(window, [1])) if window else frames, length, False, bool(onesided))


def _transformed(x: Variable, length: int, inverse: bool, onesided: bool) -> Variable:
    """Along the axis before the last. The transform is linear, so its matrix is the transform of the unit vectors."""
    size, parts = int(x.shape[-2]), int(x.shape[-1])
    if size * max(size, length) > _LARGEST_MATRIX:
        raise OnlyInOnnx(f"a transform of {max(size, length):,} points is too long for a matrix product")
    limits.spend("the matrix of a Fourier transform", bytes=8 * parts * size * length)
    units = (np.eye(size)[:, None, :] * np.array([1, 1j])[:parts, None]).reshape(size * parts, size)
    if inverse and onesided:
        matrix = np.fft.irfft(units, length)[..., None]
    else:
        spectra = (np.fft.ifft if inverse else np.fft.fft)(units, length)[:, : length // 2 + 1 if onesided else None]
        matrix = np.stack([spectra.real, spectra.imag], axis=-1)
    y = matmul(reshape(x, (*x.shape[:-2], size * parts)), constant(matrix.reshape(len(matrix), -1), dtype=x.dtype))
    return reshape(y, (*x.shape[:-2], *matrix.shape[1:]))
