"""Reads the files that stand for a model's inputs: arrays, images, and folders of images."""

import functools
import os
import re
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from netfmt.data.images import IMAGE_ENDINGS, read_image
from netfmt.errors import FormatError, ShapeError, UsageError, listed, unknown_name
from netfmt.io.files import Source
from netfmt.io.locations import Location, files_under, located
from netfmt.model.outline import OutlineShape
from netfmt.model.tensors import Array


@dataclass(frozen=True)
class Intake:
    """How a model takes its data.

    Attributes:
        shapes: those of its inputs, with the batch, where they are known.
        columns: what its executor calls the data of each input and output.
        normalize: whether images are brought to the range from 0 to 1.
        resize: whether an image that does not fit is made to.
    """

    shapes: Mapping[str, OutlineShape | None] = field(default_factory=dict)
    columns: Mapping[str, str] = field(default_factory=dict)
    normalize: bool = False
    resize: bool = False

    def input_for(self, name: str) -> str:
        """The input of that name, or with data of that name. With no name, the only one."""
        if not name and len(self.shapes) == 1:
            return next(iter(self.shapes))
        for each in (name, *(each for each in self.shapes if self.columns.get(each) == name)):
            if each in self.shapes:
                return each
        if not name:
            raise UsageError(f"say which of the inputs {listed(self.shapes)} the images are, as in NAME=FILE")
        raise unknown_name("input", name, self.shapes)

    def image(self, name: str, file: Location) -> Array:
        shape = self.shapes[name]
        return read_image(file, shape and shape[1:], normalize=self.normalize, resize=self.resize)


def read_inputs(specifications: Sequence[str], intake: Callable[[], Intake]) -> dict[str, Array]:
    """Each is NAME=FILE, or an .npz of arrays by name. `intake` is asked for only if there are images."""
    arrays: dict[str, Array] = {}
    intake = functools.cache(intake)
    for name, file in map(name_and_file, specifications):
        if holds_images(file):
            name = intake().input_for(name)
            found = {name: _stacked([intake().image(name, image) for image in images_in(file)], file)}
        else:
            found = _named_arrays(name, file)
        if repeated := found.keys() & arrays.keys():
            raise UsageError(f"the input {listed(repeated)} is given twice")
        arrays |= found
    return arrays


def name_and_file(specification: str) -> tuple[str, Location]:
    """Either may hold an equals sign, so the split is the first that names a file or starts a URL."""
    splits = [(specification[: sign.start()], specification[sign.end() :]) for sign in re.finditer("=", specification)]
    splits = [split for split in splits if "://" not in split[0]] + [("", specification)]
    name, file = next((split for split in splits if os.path.exists(split[1])), splits[0])
    return name, located(file)


def holds_images(file: Location) -> bool:
    return file.suffix.lower() in IMAGE_ENDINGS or (file.suffix not in (".npy", ".npz") and file.is_dir())


def images_in(file: Location) -> list[Location]:
    """The image itself, or those of a folder at any depth, in name order."""
    if not file.is_dir():
        return [file]
    names = [
        name for name in files_under(file) if name.lower().endswith(IMAGE_ENDINGS) and not re.search(r"(^|/)\.", name)
    ]
    if not names:
        raise UsageError(f"{file}: holds no images. Their names end with {' '.join(IMAGE_ENDINGS)}")
    return [file / name for name in names]


def _stacked(images: Sequence[Array], folder: Location) -> Array:
    if len(shapes := {image.shape for image in images}) > 1:
        raise ShapeError(f"{folder}: its images differ in shape: {' and '.join(map(str, sorted(shapes)[:2]))}")
    return np.stack(images)


def read_arrays(file: Location) -> dict[str, Array]:
    """The one array of a .npy has the name ""."""
    source = Source.open(file)
    try:
        # NumPy 1.23 takes any buffered reader for a file on disk.
        stored = np.load(source.stream().detach(), allow_pickle=False)
        return {"": stored} if isinstance(stored, np.ndarray) else dict(stored)
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise FormatError(f"{file}: is not a whole .npy or .npz file of numbers. numpy.save writes one") from None
    finally:
        source.close()


def read_input(name: str, file: Location) -> Array:
    found = read_arrays(file)
    if name not in found and len(found) != 1:
        raise UsageError(f'{file}: has no array "{name}"')
    return found[name] if name in found else next(iter(found.values()))


def _named_arrays(name: str, file: Location) -> dict[str, Array]:
    found = {name: read_input(name, file)} if name else read_arrays(file)
    if "" in found:
        raise UsageError(f"say which input {file} is, as in NAME={file}")
    return found
