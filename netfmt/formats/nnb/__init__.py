"""The .nnb spoke: the file that nnabla's C runtime loads on Spresense and other boards."""

import struct

from netfmt.io.files import Source


def recognise(source: Source) -> bool:
    """There is no magic number, so the header's fields must fit each other and the file."""
    head = source.head(56)
    if len(head) < 56:
        return False
    version, _, *lists, blocks, length = struct.unpack("<14I", head)
    return version in (2, 3) and max(lists[1::2]) < blocks and 56 + 4 * blocks + length <= source.size
