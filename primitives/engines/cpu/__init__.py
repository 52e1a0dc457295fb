"""The CPU engine: Python schedules a plan into loop groups, and the C++ in `native/` runs them."""
