"""Held-out answers and labels in, tested promises out."""
