"""Memory between two inaccessible pages, where an access past either end is a crash."""

import ctypes
import mmap

import numpy as np

from memory import Memory
from tests.model import POISON

_PROT_NONE = 0
_LINE = 64
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Fenced:
    """Room for one tensor, which can lie against either fence or at any alignment."""

    def __init__(self, desc):
        self.desc = desc
        room = -(-(desc.nbytes + _LINE) // mmap.PAGESIZE) * mmap.PAGESIZE
        pages = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
        for fence in 0, mmap.PAGESIZE + room:
            if _libc.mprotect(pages.ctypes.data + fence, mmap.PAGESIZE, _PROT_NONE):
                raise OSError(ctypes.get_errno(), "mprotect failed")
        self._room = pages[mmap.PAGESIZE : -mmap.PAGESIZE]
        self._span = slice(0, desc.nbytes)

    def place(self, contents, start):
        """Memory that holds `contents`, `start` bytes from the first fence, or at the last: -1."""
        start = self._room.size - self.desc.nbytes if start == -1 else start
        self._span = slice(start, start + self.desc.nbytes)
        self._room[: self._span.start] = self._room[self._span.stop :] = POISON
        self._room[self._span] = contents
        return Memory(self.desc, self._room[self._span])

    @property
    def margins_are_untouched(self):
        margins = self._room[: self._span.start], self._room[self._span.stop :]
        return all(margin.tobytes() == bytes([POISON]) * margin.size for margin in margins)
