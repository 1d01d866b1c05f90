"""The two commands, and their terminal and HTML views."""
