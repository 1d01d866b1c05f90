"""Modules to and from files, in every format that front ends and back ends use."""
