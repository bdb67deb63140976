"""A calibration at work on new rows: predicting, choosing rows to label, and auditing."""
