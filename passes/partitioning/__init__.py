"""How each op runs on a mesh, and the trace of what one device then does."""
