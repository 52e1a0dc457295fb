"""The operations, one to a module. Pickles name these modules."""
