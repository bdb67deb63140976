"""Finish a column: ask for labels in rounds, until a check promises its error."""
