"""The one cost model: what XLA's partitioner makes of a sharded program, and how long hardware takes over it."""
