"""Scratch memory is booked by name and granted from any buffer that is large enough."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memory import Memory, Scratchpad

bookings = st.lists(st.tuples(st.integers(1, 300), st.sampled_from((1, 8, 64, 256))), min_size=1)


@given(bookings, st.integers(0, 255))
def test_slots_are_aligned_apart_and_inside_however_the_buffer_lies(wanted, shift):
    scratchpad = Scratchpad()
    for i, (nbytes, alignment) in enumerate(wanted):
        scratchpad.book(f"slot {i}", nbytes, alignment)
    assert scratchpad.alignment == max(alignment for _, alignment in wanted)

    buffer = Memory.from_array(np.empty(scratchpad.nbytes + shift, np.uint8)[shift:])
    slots = list(scratchpad.grant(buffer).values())
    assert [slot.desc.nbytes for slot in slots] == [nbytes for nbytes, _ in wanted]
    assert all(slot.ptr % each == 0 for slot, (_, each) in zip(slots, wanted, strict=True))
    edges = [edge for slot in slots for edge in (slot.ptr, slot.ptr + slot.desc.nbytes)]
    edges = [buffer.ptr, *edges, buffer.ptr + scratchpad.nbytes]
    assert all(a <= b for a, b in itertools.pairwise(edges))


def test_nothing_booked_needs_no_bytes():
    assert Scratchpad().nbytes == 0


@pytest.mark.parametrize(
    ("booking", "error", "cause"),
    [
        (("table", 8), ValueError, "'table' is booked already"),
        (("other", -1), ValueError, "-1 bytes for 'other'"),
        (("other", 8, 24), ValueError, "24, which is no power of two"),
        (("other", 8.0), TypeError, "nbytes must be an integer"),
    ],
)
def test_a_bad_booking_is_refused_and_books_nothing(booking, error, cause):
    scratchpad = Scratchpad()
    scratchpad.book("table", 16)
    with pytest.raises(error, match=cause):
        scratchpad.book(*booking)
    assert list(scratchpad) == ["table"]


def test_a_buffer_that_is_too_small_is_not_granted():
    scratchpad = Scratchpad()
    scratchpad.book("table", 16, 1)
    with pytest.raises(ValueError, match="has 15 bytes, but needs 16"):
        scratchpad.grant(Memory.from_array(np.empty(15, np.uint8)))
