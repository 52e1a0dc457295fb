"""The CPU engine: Python schedules a plan into sweeps, and the C++ in `native/` runs them."""
