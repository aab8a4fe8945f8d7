"""Options for each model of a folder: a table of `convert`'s keywords for each glob."""

import inspect
import os
import tomllib
from collections.abc import Collection, Mapping, Sized
from fnmatch import fnmatchcase
from typing import Any

from netfmt.conversion.single import convert
from netfmt.data.inputs import read_input
from netfmt.errors import FormatError, UsageError, listed, naming, unknown_name
from netfmt.formats.validation import as_count, as_dict, as_names, as_shapes, as_strings, wrong
from netfmt.io.locations import Location, PathLike, as_location, located, reporting

Keywords = dict[str, Any]

_DEFAULTS = {
    name: parameter.default
    for name, parameter in inspect.signature(convert).parameters.items()
    if parameter.kind is parameter.KEYWORD_ONLY and name != "progress"
}
_COUNTS = ("epoch", "batch_size", "opset", "api_level")
_TEXTS = ("executor", "network", "strip_prefix", "dtype", "encoding", "quantize", "nnb_settings")


def require_keywords(keywords: Mapping[str, Any]) -> None:
    """What can be seen to be wrong before any model is read."""
    for name, value in keywords.items():
        if name not in _DEFAULTS:
            raise unknown_name("option", name, _DEFAULTS)
        if value is None:
            continue
        if name == "input_shapes":
            as_shapes(value)
        elif name in _COUNTS:
            as_count(name, value)
        elif name in ("rename", "metadata"):
            as_strings(name, value)
        elif name in ("inputs", "outputs", "keep_float", "freeze"):
            as_names(name, value)
        elif isinstance(_DEFAULTS[name], bool) and value not in (True, False):
            raise wrong(name, "true or false", value)
        elif name in _TEXTS and not isinstance(value, str | os.PathLike):
            raise wrong(name, "a string", value)


class OptionTables:
    """`options` is a TOML file, or what it would hold. Each glob must match one of `models`."""

    def __init__(self, options: PathLike | Mapping[str, Any] | None, models: Collection[str]) -> None:
        file = None if options is None or isinstance(options, Mapping) else as_location("options", options)
        self._tables: dict[str, Keywords] = {}
        with naming(str(file or "options"), UsageError):
            for glob, table in (_read_toml(file) if file else as_dict("options", options, "tables by glob")).items():
                if not isinstance(table, Mapping):
                    raise UsageError(f'"{glob}" stands outside any table. For every model, put it under ["*"]')
                with naming(f'["{glob}"]', UsageError):
                    require_keywords(table)
                    self._tables[glob] = _with_files_beside(file.parent, table) if file else dict(table)
            if idle := [glob for glob in self._tables if not any(_matches(name, glob) for name in models)]:
                raise UsageError(f"no model matches {listed(idle)}. The models are {listed(models, 3)}")

    def of(self, model: str) -> Keywords:
        """Later tables win."""
        tables = (table for glob, table in self._tables.items() if _matches(model, glob))
        return {name: value for table in tables for name, value in table.items()}


def _matches(model: str, glob: str) -> bool:
    return fnmatchcase(model, glob) or fnmatchcase(model.rpartition("/")[2], glob)


def _read_toml(file: Location) -> dict[str, Any]:
    with reporting(file):
        content = file.read_bytes()
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise FormatError(f'{file}: is not TOML in UTF-8: {error}. A glob goes in quotes, as in ["*ssd*"]') from None


def _with_files_beside(folder: Location, table: Mapping[str, Any]) -> Keywords:
    """The files that a table names are relative to its own."""

    def beside(name: str) -> Location:
        place = located(name)
        return place if isinstance(place, str) or place.is_absolute() else folder / name

    keywords = dict(table)
    for name in keywords.keys() & {"sample", "calibration"}:
        keywords[name] = {x: read_input(x, beside(file)) for x, file in as_strings(name, table[name]).items()}
    if "plugin" in table:
        keywords["plugin"] = [beside(file) for file in as_names("plugin", table["plugin"])]
    if "nnb_settings" in table:
        keywords["nnb_settings"] = beside(table["nnb_settings"])
    return keywords


def is_default(name: str, value: object) -> bool:
    """The command line passes every keyword, and an empty list or dict for one that was not given."""
    default = _DEFAULTS[name]
    return (not value and not default) if isinstance(value, Sized) else bool(value == default)
