"""The public API, which `shardfold` re-exports."""
