"""The parts of `shardfold.check`."""
