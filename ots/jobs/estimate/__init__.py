"""Shares of all the rows, from labels on a random part of them."""
