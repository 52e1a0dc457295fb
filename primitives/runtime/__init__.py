"""A call: its arguments, how they overlap, and the primitive that takes them."""
