"""Serves a model to Netron on the loopback address."""

import contextlib
import logging
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePath

from netfmt.api import save
from netfmt.errors import UsageError
from netfmt.formats.reading import Files, Reading
from netfmt.formats.registry import MXNET, ONNX
from netfmt.io.files import Source, reporting

_LOOPBACK = "127.0.0.1"


@contextlib.contextmanager
def serving(source: Files, *, port: int = 0, epoch: int | None = None) -> Iterator[str]:
    """Yields the address of the page."""
    try:
        import netron
    except ImportError:
        raise UsageError('view needs Netron. Install it with: pip install "netfmt[view]"') from None
    if port > 0xFFFF:
        raise UsageError(f"a port is at most 65535, not {port}")
    logging.getLogger("netron").setLevel(logging.WARNING)
    reading = Reading.of(source, epoch=epoch)
    # Netron serves all that lies beside a file, and puts the file's name in its page unescaped.
    with tempfile.TemporaryDirectory(prefix="netfmt-") as folder:
        stem = re.sub(r"[^\w.-]", "_", PurePath(reading.name).stem.removesuffix("-symbol"), flags=re.ASCII)
        path = _stage(reading, Path(folder, stem.strip(".") or "model"))
        with reporting(f"{_LOOPBACK}:{port}"):
            address = netron.start(str(path), (_LOOPBACK, port), browse=False)
        try:
            yield f"http://{_LOOPBACK}:{address[1]}"
        finally:
            netron.stop(address)


def _stage(reading: Reading, stem: Path) -> Path:
    """Write the model under the names by which Netron knows its format, and return the file to open."""
    if reading.format is MXNET:
        from netfmt.formats.mxnet.checkpoint import checkpoint_of

        parts = checkpoint_of(reading.sources, reading.options.epoch, find_arrays=True, find_symbol=True)
        if not parts.symbol:
            return _copy(parts.arrays[-1], f"{stem}.params")
        if parts.arrays:
            _copy(parts.arrays[-1], f"{stem}-0000.params")
        return _copy(parts.symbol, f"{stem}-symbol.json")
    if reading.format is ONNX:
        main = reading.sources[0]
        _, *external = reading.outline().sizes
        for name in external:
            assert main.location, "only a path or a URL leads to external data"
            _copy(Source.open(main.location.parent / name), stem.parent / name)
        return _copy(main, f"{stem}.onnx")
    model = reading.model()
    path = Path(f"{stem}{'.nnp' if model.proto.network else '.npz'}")
    save(path, model, durable=False)
    return path


def _copy(source: Source, name: str | Path) -> Path:
    source.copy_to(Path(name))
    return Path(name)
