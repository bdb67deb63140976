"""From labelled rows to results and a calibration."""
