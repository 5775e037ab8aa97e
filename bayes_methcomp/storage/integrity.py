"""Whether a saved file is as it was written.

HDF5 has no checksum of its own for data, and can loop for ever on a damaged heap. So a digest
follows the end of the HDF5 content, where other readers ignore it, and is checked before HDF5 runs.
"""

import hashlib
import re
import struct
from collections.abc import Buffer, Iterable

import numpy as np

# Where each version of the superblock has the content's length (HDF5 file format, section II.A).
_LENGTH_AT = {0: 40, 1: 44, 2: 28, 3: 28}


def seal(content: Buffer) -> bytes:
    """What follows the content in the file."""
    return hashlib.sha256(content).digest()


def is_sealed(data: bytes) -> bool:
    """Whether the file has a seal. Raises ValueError if it is broken, or the file unsafe to open."""
    if not data.startswith(b"\x89HDF\r\n\x1a\n"):
        raise ValueError("it is not netCDF-4")
    (length,) = struct.unpack_from("<Q", data, _LENGTH_AT[data[8]])
    if len(data) == length:
        _require_sound_heaps(data)
    elif data[length:] != seal(memoryview(data)[:length]):
        raise ValueError("its checksum does not match")
    return len(data) > length


def _require_sound_heaps(data: bytes) -> None:
    """An object of no size in a global heap (section III.E) is what makes HDF5 loop."""
    for heap in re.finditer(b"GCOL\x01\0\0\0", data):
        position, end = heap.end() + 8, heap.start() + struct.unpack_from("<Q", data, heap.end())[0]
        while position + 16 <= end:
            index, size = struct.unpack_from("<H6xQ", data, position)
            if index == size == 0:
                raise ValueError("part of it is zeroed")
            position += 16 + -(-size // 8) * 8 if index else size


def require_no_zeroed_stretch(arrays: Iterable[np.ndarray]) -> None:
    """For a file without a seal: these arrays are continuous, so adjoining zeros are damage."""
    for array in arrays:
        if np.any((array.ravel()[1:] == 0) & (array.ravel()[:-1] == 0)):
            raise ValueError("part of it is zeroed")
