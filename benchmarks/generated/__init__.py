"""Seeded random JAX programs, and a sweep that checks rewrites on them."""
