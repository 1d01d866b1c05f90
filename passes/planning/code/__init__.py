"""A plan's arguments and results as Python that needs nothing of shardfold."""
