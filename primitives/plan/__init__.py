"""Plans: what every operation lowers to, and what every engine runs."""

from primitives.plan.lower import lower_fill, lower_move, lower_padding
from primitives.plan.normalise import normalise
from primitives.plan.steps import Action, Loop, Nest, Plan, Run, RunTable, Scales

__all__ = [
    "Action",
    "Loop",
    "Nest",
    "Plan",
    "Run",
    "RunTable",
    "Scales",
    "lower_fill",
    "lower_move",
    "lower_padding",
    "normalise",
]
