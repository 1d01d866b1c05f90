"""`shardfold-opt`, a drop-in for sdy-opt."""
