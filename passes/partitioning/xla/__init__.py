"""What XLA's own partitioner does with an op or a reshard."""
