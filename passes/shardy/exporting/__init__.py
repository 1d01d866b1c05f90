"""The steps that turn a propagated graph into a finished program."""
