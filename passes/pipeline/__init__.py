"""Pipelines that mix our passes with jaxlib's: how they are spelled, resolved and added to a pass manager."""
