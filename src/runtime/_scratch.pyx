"""Working memory that is kept from one call to the next.

malloc tends to return blocks of a few megabytes to the system, and faulting them in again can take
as long as the pass that uses them.
"""

import numpy as np

from .kernels cimport aligned
from .tuning cimport MOST_SPARE_BYTES

cnp.import_array()

cdef list spare = []  # the blocks that nobody is using, the latest last


cdef cnp.ndarray take(Py_ssize_t place):
    """A spare block, or None. Without the GIL, another thread can take the last at any moment."""
    try:
        return (<object>spare).pop(place)
    except IndexError:
        return None


cdef class Scratch:
    """A borrowed block, which goes back when its last reference does."""

    def __dealloc__(self):
        if spare is None or self.block is None or len(self.block) > MOST_SPARE_BYTES:
            return
        spare.append(self.block)
        while sum([len(block) for block in spare]) > MOST_SPARE_BYTES:
            take(0)


cdef Scratch borrow(Py_ssize_t size):
    """At least `size` bytes, with any contents."""
    cdef Scratch scratch = Scratch.__new__(Scratch)
    cdef cnp.ndarray block = take(-1)
    if block is None or block.shape[0] < size + 64:
        block = None  # Free it before its successor is made.
        block = np.empty(size + 64, np.uint8)
    scratch.block, scratch.data = block, aligned(block.data)
    return scratch
