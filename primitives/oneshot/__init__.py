"""Functions that describe, plan and execute in one call."""
