"""The operations and their implementations."""
