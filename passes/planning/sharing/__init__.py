"""Several programs that share parameters: which tensors those are, and one program that runs them all."""
