"""The engines. `get_engine` loads each by name."""
