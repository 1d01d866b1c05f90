"""Compiles a module with XLA for hardware that is not there, and prices what comes out."""
