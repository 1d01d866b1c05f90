"""The ways to spell shardings: GSPMD, frontend attributes, HLO and the `xla` form."""
