"""The library's own exception."""


class Unimplemented(ValueError):
    """An implementation's refusal of a valid problem, or the refusals of all of them."""
