"""The time of a trace: its kernels on one stream, and its collectives on another."""
