"""From a plan to a native executable."""
