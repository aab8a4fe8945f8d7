"""NumPy's .npy members of a zip file, read lazily and never unpickled."""

import io
import tokenize

from numpy.lib import format as npy

from netfmt.errors import FormatError, UnsupportedError
from netfmt.io import raw
from netfmt.io.zip_reader import Member
from netfmt.model.tensors import Array, LazyTensor, Tensor


def read_npy(member: Member, mmap: bool) -> LazyTensor:
    stream = io.BytesIO(member.head(1 << 12))
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(stream)
    except (ValueError, TypeError, SyntaxError, RecursionError, tokenize.TokenError) as error:
        raise FormatError(f"{member.label}: is not a NumPy array, or its header is damaged") from error
    if dtype.hasobject:
        raise FormatError(f"{member.label}: holds pickled objects, which netfmt never opens because they can run code")
    if not raw.is_plain(dtype):
        raise UnsupportedError(f"{member.label}: has the dtype {dtype}, and weights must be bools, integers or floats")
    start = stream.tell()
    if start + raw.checked_size(member.label, shape, dtype) != member.size:
        raise FormatError(f"{member.label}: its {member.size:,} bytes do not fit the shape {shape}. It is damaged")

    def read() -> Array:
        array = raw.read_array(member.open(), start, shape[::-1] if is_fortran else shape, dtype, mmap, "its data")
        member.expect([stream.getvalue()[:start], array])
        return array.T if is_fortran else array

    return LazyTensor(shape, dtype, read)


def npy_pieces(tensor: Tensor) -> list[raw.Piece]:
    header = io.BytesIO()
    layout = {"descr": raw.stored_dtype(tensor).str, "fortran_order": False, "shape": tensor.shape}
    npy.write_array_header_1_0(header, layout)
    return [header.getvalue(), tensor]
