"""Fragments of one device's program, and the means to write them. No MLIR object is needed until they are emitted."""
