name: calibration
