"""Image files as arrays, read as nnabla reads them: (channels, height, width), in RGB order, with no EXIF rotation."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netfmt.errors import FormatError, ShapeError, UsageError
from netfmt.io.files import Source
from netfmt.io.locations import Location
from netfmt.model.tensors import Array
from netfmt.model.text import shape_text

IMAGE_ENDINGS = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff")
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}

# What a model takes of one sample. A name stands for a free size.
SampleShape = Sequence[int | str]


def read_image(file: Location, shape: SampleShape | None, *, normalize: bool, resize: bool = False) -> Array:
    """With `normalize`, values run from 0 to 1, at 8 bits and at 16. The result has the axes of any `shape`."""
    pixels = _decode(file)
    largest = 65535 if pixels.dtype.itemsize == 2 else 255
    is_channel_last = shape is not None and len(shape) == 3 and shape[2] in _MODES
    if shape is not None and is_channel_last and shape[0] in _MODES:  # either end could be the channels
        is_channel_last = tuple(shape) == pixels.shape != (pixels.shape[2], *pixels.shape[:2])
    wanted = (
        None if shape is None else (shape[2], *shape[:2]) if is_channel_last else (1,) * (3 - len(shape)) + tuple(shape)
    )
    if wanted is not None and len(wanted) == 3 and resize and len(shape or ()) > 1:
        pixels = _resize(pixels, wanted)
    image: Array = pixels.transpose(2, 0, 1)
    image = (image * (1 / largest) if normalize else image).astype(np.float32)
    if shape is None or wanted is None:
        return image
    if len(wanted) == 3 and all(size == want or isinstance(want, str) for size, want in zip(image.shape, wanted)):
        return image.transpose(1, 2, 0) if is_channel_last else image.reshape(image.shape[3 - len(shape) :])
    sizes = [size for size in shape if isinstance(size, int)]
    if len(shape) == len(sizes) == 1 and math.prod(sizes) == image.size:
        return image.reshape(sizes)
    advice = ". --resize makes it fit" if len(shape) in (2, 3) and not resize else ""
    raise ShapeError(f"{file}: is an image of shape {image.shape}, but the model takes {shape_text(shape)}{advice}")


def pillow() -> Any:
    try:
        from PIL import Image
    except ImportError:
        raise UsageError('reading an image needs Pillow. Install it with: pip install "netfmt[images]"') from None
    return Image


def _decode(file: Location) -> Array:
    """As (height, width, channels)."""
    library, source = pillow(), Source.open(file)
    try:
        image = library.open(source.stream(), formats=["BMP", "GIF", "JPEG", "PNG", "TIFF"])
        if image.mode in ("P", "CMYK", "YCbCr"):
            image = image.convert("RGBA" if "transparency" in image.info else "RGB")
        pixels = np.atleast_3d(np.asarray(image))
    except (OSError, ValueError, SyntaxError, library.DecompressionBombError) as error:
        reason = "" if isinstance(error, library.UnidentifiedImageError) else f": {error}"
        raise FormatError(f"{file}: is not a whole BMP, GIF, JPEG, PNG or TIFF image{reason}") from None
    finally:
        source.close()
    if image.mode == "I" and image.format == "PNG":  # how older releases of Pillow give 16 bits
        return pixels.astype(np.uint16)
    if pixels.dtype.itemsize > 2:
        raise FormatError(f"{file}: has 32 bits a value, whose range is not known. Save it as .npy")
    return pixels.astype(np.uint16 if pixels.dtype.itemsize == 2 else np.uint8)


def _resize(pixels: Array, wanted: SampleShape) -> Array:
    """Bilinear, to the channels too."""
    library, (channels, *sizes) = pillow(), wanted
    height, width = (want if isinstance(want, int) else size for want, size in zip(sizes, pixels.shape))
    if pixels.dtype == np.uint16:  # grey, and Pillow resizes it only as floats
        grey = np.asarray(
            library.fromarray(pixels[..., 0].astype(np.float32)).resize((width, height), library.BILINEAR)
        )
        return np.repeat(grey.round().astype(np.uint16)[..., None], channels if channels == 3 else 1, axis=2)
    image = library.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image = image.convert(_MODES[channels]) if isinstance(channels, int) and channels in _MODES else image
    return np.atleast_3d(np.asarray(image.resize((width, height), library.BILINEAR)))
