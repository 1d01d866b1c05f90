"""Propagation along factors, with the conflict resolution of Shardy."""
