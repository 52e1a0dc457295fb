"""The library's own exceptions."""


class Unimplemented(ValueError):
    """An implementation's refusal of a valid problem, or the refusals of all of them."""


class EngineUnavailable(ValueError):
    """An engine that cannot be had, with the reason and, where there is one, the remedy."""
