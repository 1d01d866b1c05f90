"""The steps that prepare a graph for propagation."""
