"""`calibration.json`, the rules that it holds, and applying them."""
