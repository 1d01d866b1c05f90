"""Writes a trace into its graph: all of it, as one device's program, or only its islands."""
