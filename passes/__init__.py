"""Analyses and rewrites of sharded programs, and the passes that offer them."""
