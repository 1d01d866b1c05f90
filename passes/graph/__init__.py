"""The program graph: read from MLIR once, edited in Python, and written back once."""
