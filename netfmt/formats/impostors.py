"""Says what a file really is when no format claims it."""

from netfmt.errors import FormatError
from netfmt.io.files import Source

_PICKLES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_SIGNATURES = {
    b"version https://git-lfs": "is a Git LFS pointer, not the model. Run `git lfs pull` to fetch the real file",
    b"/annex/objects/": "is a git-annex pointer, not the model. Run `git annex get` to fetch the real file",
    b"\x00\x05\x16\x07": "is macOS's note about another file. Open the file whose name does not start with ._",
    b"\x1f\x8b": "is compressed with gzip. Decompress it first",
    **dict.fromkeys(_PICKLES, "is a Python pickle, which netfmt never opens because it can run code"),
    b"\x93NUMPY": "is a single NumPy array, with no name. Save named arrays as .npz",
    b"PK\x03\x04": "is a zip file that holds no nnabla, MXNet or NumPy files, or its download was cut short",
}


def impostor(source: Source) -> FormatError | None:
    """The error for a file that is plainly no model, whatever the formats make of its first bytes."""
    head = source.head().removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not source.size:
        return FormatError(f"{source.name}: is empty")
    if head.startswith((b"<!doctype html", b"<html", b"<head", b"<?xml", b"<!--")):
        return FormatError(f"{source.name}: is an HTML or XML page, not a model. Download the raw file instead")
    if head.startswith((b"version https://git-lfs", b"/annex/objects/")):
        return unrecognised(source)
    return None


def unrecognised(source: Source) -> FormatError:
    head = source.head()
    known = next((meaning for signature, meaning in _SIGNATURES.items() if head.startswith(signature)), None)
    return FormatError(f"{source.name}: {known or 'is not an nnabla, ONNX, MXNet, safetensors or .npz file'}")
