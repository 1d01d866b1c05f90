"""Brings the annotations of other front ends into the `sdy` form."""

from shardfold.passes.forms.reading.normalization import normalize, normalized

__all__ = ["normalize", "normalized"]
