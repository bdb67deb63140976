"""Metrics and their intervals: arrays in, numbers out, and no I/O.

Log-probabilities are rows x options, padded with -inf. Labels index the options. Groups number
the rows that are not independent of each other.
"""
