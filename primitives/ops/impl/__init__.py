"""The implementations, each of which turns a problem into a plan."""
