"""Turns a graph in the `sdy` form into the forms that XLA compiles."""
