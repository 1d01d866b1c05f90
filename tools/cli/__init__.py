"""The `shardfold` command."""
