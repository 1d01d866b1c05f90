"""Plans that outlive the search: what they hold, their file, and how a program follows one."""
