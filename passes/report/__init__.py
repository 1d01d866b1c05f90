"""What a sharded program will cost and why, as plain data that outlives the graph."""
