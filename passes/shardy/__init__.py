"""Shardy's pipeline: the import steps, propagation, and the export steps."""
