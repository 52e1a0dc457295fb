"""From an operation to the first implementation that accepts it, through the cache."""
