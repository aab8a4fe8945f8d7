"""What the caller asks of the writer, with the settings file of nnabla's converter."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from netfmt import limits
from netfmt.errors import FormatError, UsageError, listed, option
from netfmt.formats.nnb.encodings import FIXED8, FIXED16, MOST_FRACTION_BITS
from netfmt.formats.validation import wrong
from netfmt.graph.program import Program
from netfmt.io.files import Source

_TYPE = re.compile(r"(FLOAT32|SIGN|FIXED16|FIXED8)(?:_(\d{1,2}))?", re.IGNORECASE)
_MOST_BYTES = 4 << 20


@dataclass(frozen=True)
class Pin:
    """The type that a settings file gives a variable. Without a `q`, the values decide that."""

    type: str
    q: int | None = None


@dataclass(frozen=True)
class Settings:
    """`pins` are by variable name and `implements` by function name. `quantize` is the type for all that has no pin."""

    api_level: int | None = None
    quantize: str | None = None
    keep_float: tuple[str, ...] = ()
    pins: Mapping[str, Pin] = field(default_factory=dict)
    implements: Mapping[str, int] = field(default_factory=dict)
    file_name: str = ""

    @classmethod
    def of(cls, options: Mapping[str, Any], program: Program) -> "Settings":
        quantize, keep_float = options.get("quantize"), tuple(options.get("keep_float") or ())
        if quantize is not None and (not isinstance(quantize, str) or quantize not in (FIXED16, FIXED8)):
            raise wrong(option("quantize"), f'"{FIXED16}" or "{FIXED8}"', quantize)
        if quantize and not options.get("calibration"):
            raise UsageError(
                f"{option('quantize')} needs samples of the inputs. Give them with {option('calibration')}"
            )
        if options.get("nnb_settings") is not None:
            source = Source.open(options["nnb_settings"])
            pins, implements = _read_settings(source)
            ours = _names_in_loops(program)
            pins = {ours.get(name, name): pin for name, pin in pins.items()}
            implements = {ours.get(name, name): number for name, number in implements.items()}
            return cls(options.get("api_level"), quantize, keep_float, pins, implements, source.name)
        for keyword in ("calibration", "keep_float"):
            if options.get(keyword) and not quantize:
                raise UsageError(f"{option(keyword)} is for quantizing, so give {option('quantize')} too")
        return cls(options.get("api_level"), quantize, keep_float)


def _names_in_loops(program: Program) -> dict[str, str]:
    """nnabla's converter writes Tanh_Loop_3 for what nnabla itself, and so netfmt, calls Tanh_Loop[3]."""
    names = {name for call in program.calls for name in (call.name, *(y.name for y in call.outputs))}
    return {theirs: name for name in names if (theirs := re.sub(r"\[(\d+)\]", r"_\1", name)) not in names}


def _read_settings(source: Source) -> tuple[dict[str, Pin], dict[str, int]]:
    import yaml

    limits.check(f"{source.name}: the size in bytes", source.size, _MOST_BYTES)
    try:
        # This loader builds no objects and leaves every scalar as text, so a variable may be called "no" or "1e3".
        document = yaml.load(source.read(), yaml.BaseLoader) or {}
    except (yaml.YAMLError, RecursionError) as error:
        raise FormatError(f"{source.name}: is not YAML: {' '.join(str(error).split())}") from None
    sections = _mapping(document, source.name)
    if unknown := [name for name in sections if name not in ("variables", "functions")]:
        raise FormatError(f'{source.name}: has {listed(unknown)}, but settings are "variables" and "functions"')
    pins, implements = {}, {}
    for name, text in _mapping(sections.get("variables"), f'{source.name}: "variables"').items():
        match = _TYPE.fullmatch(text) if isinstance(text, str) else None
        if not match or int(match[2] or 0) > MOST_FRACTION_BITS:
            raise FormatError(
                f'{source.name}: variable "{name}" must be FLOAT32, FIXED16, FIXED8 or SIGN, '
                f"with up to {MOST_FRACTION_BITS} fraction bits as in FIXED8_6"
            )
        pins[name] = Pin(match[1].lower(), int(match[2]) if match[2] else None)
    for name, entry in _mapping(sections.get("functions"), f'{source.name}: "functions"').items():
        text = _mapping(entry, f'{source.name}: function "{name}"').get("implement", "0")
        if not (isinstance(text, str) and re.fullmatch("[0-9]{1,5}", text) and int(text) < 1 << 16):
            raise FormatError(f'{source.name}: "implement" of function "{name}" must be a number from 0 to 65535')
        implements[name] = int(text)
    if not pins and not implements:
        raise FormatError(f"{source.name}: has no settings. `nnabla_cli nnb_template` writes a file to start from")
    return pins, implements


def _mapping(value: object, part: str) -> dict[str, Any]:
    if value and not isinstance(value, dict):
        raise FormatError(f"{part} must map names to settings, as in the file that `nnabla_cli nnb_template` writes")
    return value if isinstance(value, dict) else {}
