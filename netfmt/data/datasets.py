"""Console's dataset files, and the tables of results that `nnabla_cli forward` makes of them.

A header is NAME[__INDEX][:LABEL[;CLASS...]], and one that starts with # is a comment. A cell is a number, or the path
of an image, a CSV matrix or a .npy, relative to the file.
"""

import abc
import contextlib
import csv
import io
import math
import posixpath
import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from netfmt.data.images import IMAGE_ENDINGS, pillow
from netfmt.data.inputs import Intake, images_in, read_input
from netfmt.errors import FormatError, ShapeError, UsageError, listed, option, warn
from netfmt.io.files import Source, replacing
from netfmt.io.locations import Location, reporting
from netfmt.model.tensors import Array
from netfmt.model.text import shape_text

_OTHER_SEPARATORS = {";": "semicolons", "\t": "tabs", "|": "bars"}


@dataclass(frozen=True)
class Row:
    """`where` is how a message names it."""

    where: str
    cells: list[str]


class Dataset(abc.ABC):
    """A header, and rows that are read anew each time they are asked for. `folder` is what paths are relative to."""

    def __init__(self, name: str, folder: Location, header: list[str], encoding: str | None = None) -> None:
        self.name, self.folder, self.header, self._encoding = name, folder, header, encoding
        self.columns: dict[str, list[int]] = {}
        for at, title in enumerate(header):
            if title and not title.startswith("#"):
                variable, indexed, _ = title.partition(":")[0].strip().partition("__")
                if variable in self.columns and not indexed:
                    raise FormatError(f'{name}: has two columns for "{variable}". Number them, as in {variable}__0')
                self.columns.setdefault(variable, []).append(at)
        for variable, places in self.columns.items():
            numbers = [int(found[1]) for at in places if (found := re.match(r"[^:]*__(\d+)", header[at]))]
            if numbers != sorted(numbers):
                warn(
                    f'{name}: the columns of "{variable}" are not in the order of their numbers. They are read from '
                    "left to right, as nnabla reads them. Sort them if the numbers are what counts"
                )

    @abc.abstractmethod
    def rows(self) -> Iterator[Row]: ...

    def has_image(self, row: Row) -> bool:
        return any(cell.lower().endswith(IMAGE_ENDINGS) for cell in row.cells)

    def class_names(self, variable: str) -> list[str]:
        return self.header[self.columns[variable][0]].partition(":")[2].split(";")[1:]

    def require_column(self, name: str, intake: Intake) -> str:
        """The variable that feeds an input. Console calls the only one "x", and an .nnb has no names at all."""
        for variable in (intake.columns.get(name, name), name, *(["x"] if len(intake.shapes) == 1 else [])):
            if variable in self.columns:
                return variable
        wanted = f'"{intake.columns.get(name, name)}" for input "{name}"'
        raise UsageError(
            f"{self.name}: has no column {wanted} in its first row, {listed(self.header)}. That must be the header"
        )

    def sample(self, row: Row, variable: str, name: str, intake: Intake) -> Array:
        """One row's value for an input, in that input's shape."""
        places = self.columns[variable]
        each = intake if len(places) == 1 else Intake({name: None}, normalize=intake.normalize)
        parts = [self._value(row.cells[at], self.header[at], name, each) for at in places]
        if len({part.shape for part in parts}) > 1:
            raise ShapeError(f'the cells of "{variable}" differ in shape')
        value, shape = parts[0] if len(parts) == 1 and parts[0].ndim else np.stack(parts), intake.shapes[name]
        if shape is None or (len(shape) - 1 == value.ndim > 1 and any(isinstance(size, str) for size in shape[1:])):
            return value
        try:
            return value.reshape([size if isinstance(size, int) else -1 for size in shape[1:]])
        except ValueError:
            raise ShapeError(
                f'"{variable}" has shape {value.shape}, but the model takes {shape_text(shape[1:])}'
            ) from None

    def _value(self, cell: str, title: str, name: str, intake: Intake) -> Array:
        if (number := as_number(cell)) is not None:
            return np.array(number)
        ending = posixpath.splitext(cell)[1].lower()
        if ending in IMAGE_ENDINGS:
            return intake.image(name, self._file(cell))
        if ending == ".npy":
            return read_input("", self._file(cell))
        if ending == ".csv":
            return _read_matrix(self._file(cell), self._encoding)
        found = f'"{cell}" is' if cell else "the cell is empty, and so"
        raise FormatError(f'in column "{title}", {found} neither a number nor an image, .csv or .npy file')

    def _file(self, cell: str) -> Location:
        """Console writes Windows paths. A cell is never taken for a URL."""
        return self.folder / posixpath.normpath(cell.replace("\\", "/"))


class CsvDataset(Dataset):
    def __init__(self, file: Location, encoding: str | None = None) -> None:
        self._location = file
        with contextlib.closing(_csv_rows(file, encoding)) as rows:
            (_, header), (_, first) = next(rows, (0, [])), next(rows, (0, []))
        if not header:
            raise FormatError(f"{file}: is empty")
        for separator, called in _OTHER_SEPARATORS.items() if len(header) == 1 else ():
            if separator in header[0] and separator in "".join(first):
                raise FormatError(f"{file}: its cells are separated by {called}, and must be separated by commas")
        super().__init__(str(file), file.parent, header, encoding)

    def rows(self) -> Iterator[Row]:
        rows = _csv_rows(self._location, self._encoding)
        next(rows)
        for number, cells in rows:
            if len(cells) > len(self.header):
                raise FormatError(
                    f"{self.name}: row {number} has {len(cells)} cells, but the header has {len(self.header)}. "
                    f"The first row must be the header, and it starts with {listed(self.header[:1])}"
                )
            yield Row(f"{self.name}: row {number}", cells + [""] * (len(self.header) - len(cells)))


class ImageFolders(Dataset):
    """A row for each image, with a column for each folder. The images of several folders pair up in name order."""

    def __init__(self, folders: Mapping[str, Location]) -> None:
        super().__init__(" and ".join(map(str, folders.values())), Path(), [])
        self.header = list(folders)
        self.columns = {name: [at] for at, name in enumerate(folders)}
        self._images = [images_in(folder) for folder in folders.values()]
        self._files = {str(file): file for files in self._images for file in files}
        if len(set(map(len, self._images))) > 1:
            raise UsageError(f"{self.name} hold different numbers of images")

    def rows(self) -> Iterator[Row]:
        return (Row(str(files[0]), list(map(str, files))) for files in zip(*self._images))

    def sample(self, row: Row, variable: str, name: str, intake: Intake) -> Array:
        return intake.image(name, self._files[row.cells[self.columns[variable][0]]])


def as_number(cell: str) -> int | float | None:
    """Whole numbers stay so, as an id may have more digits than a float."""
    if re.fullmatch(r"[+-]?\d{1,18}", cell):
        return int(cell)
    try:
        return None if "_" in cell else float(cell)
    except ValueError:
        return None


def _csv_rows(file: Location, encoding: str | None) -> Generator[tuple[int, list[str]], None, None]:
    """Each row that is not empty, numbered as in a spreadsheet, without the empty cells at its end."""
    source, number = Source.open(file), 0
    try:
        with io.TextIOWrapper(source.stream(), encoding or "utf-8-sig", newline="") as text:
            for number, cells in enumerate(csv.reader(text, skipinitialspace=True), 1):
                cells = [cell.strip().removeprefix("\ufeff") for cell in cells]
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield number, cells
    except UnicodeError:
        advice = f"{option('encoding')} names its encoding, such as cp932 for Shift-JIS"
        raise FormatError(f"{file}: is not {encoding or 'UTF-8'} text. {advice}") from None
    except csv.Error as error:
        raise FormatError(f"{file}: row {number + 1} is not CSV: {error}") from None
    finally:
        source.close()


def _read_matrix(file: Location, encoding: str | None) -> Array:
    rows: list[list[int | float]] = []
    for number, cells in _csv_rows(file, encoding):
        values = [value for value in map(as_number, cells) if value is not None]
        if len(values) < len(cells):
            raise FormatError(
                f'{file}: row {number} has "{next(x for x in cells if as_number(x) is None)}", not a number'
            )
        if rows and len(values) != len(rows[0]):
            raise FormatError(f"{file}: row {number} has {len(values)} numbers, but the first has {len(rows[0])}")
        rows.append(values)
    return np.array(rows)


class ResultTable:
    """The input's columns, then the outputs. A matrix goes to a .csv and an image to a .png, in folders beside it."""

    def __init__(self, file: IO[str], folder: Location, header: Sequence[str]) -> None:
        self._writer = csv.writer(file, lineterminator="\n")
        self._folder, self._header = folder, list(header)
        self._count = 0

    def add(self, cells: Sequence[str], outputs: Mapping[str, Array]) -> None:
        """`outputs` has one sample's values, by the names of their columns."""
        values = {name: self._cells(at, y) for at, (name, y) in enumerate(outputs.items())}
        titles = [name if len(y) == 1 else f"{name}__{at}" for name, y in values.items() for at in range(len(y))]
        if not self._count:
            self._header += titles
            self._writer.writerow(map(_as_text, self._header))
        if len(cells) + len(titles) != len(self._header):
            raise ShapeError("its outputs have another number of values than those of the first row. Save to .npz")
        self._writer.writerow([*map(_as_text, cells), *(cell for y in values.values() for cell in y)])
        self._count += 1

    def _cells(self, output: int, y: Array) -> list[str]:
        if y.ndim not in (2, 3):
            return list(map(str, y.ravel() * 1))
        parts = [y] if y.ndim == 2 or len(y) in (1, 3) else list(y[:, None])
        stems = [f"{at}_{self._count}" for at in range(len(parts))] if len(parts) > 1 else [str(self._count)]
        names = [f"{output}_{self._count // 1000:04d}/{stem}{'.csv' if y.ndim == 2 else '.png'}" for stem in stems]
        for name, part in zip(names, parts):
            with reporting(self._folder / name):
                (self._folder / name).parent.mkdir(exist_ok=True)
            with replacing(self._folder / name, durable=False) as file:
                if y.ndim == 2:
                    file.write("".join(",".join(map(str, row)) + "\n" for row in part * 1).encode())
                else:
                    pixels = np.nan_to_num(part * np.float32(255)).clip(0, 255).astype(np.uint8).transpose(1, 2, 0)
                    pillow().fromarray(pixels[..., 0] if len(part) == 1 else pixels).save(file, "PNG")
        return [f"./{name}" for name in names]


@contextlib.contextmanager
def writing_results(file: Location, header: Sequence[str], is_ascii: bool) -> Iterator[ResultTable]:
    """The table appears once it is whole. Excel reads UTF-8 only after a byte order mark."""
    with replacing(file, durable=True) as binary:
        text = io.TextIOWrapper(binary, "utf-8" if is_ascii else "utf-8-sig", errors="backslashreplace", newline="")
        try:
            yield ResultTable(text, file.parent, header)
        finally:
            text.detach()


def _as_text(cell: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    number = as_number(cell)
    is_number = number is not None and math.isfinite(number)
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not is_number else cell
