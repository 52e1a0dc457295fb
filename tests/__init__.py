"""The tests, by topic. `model` and `strategies` are shared by all of them."""
