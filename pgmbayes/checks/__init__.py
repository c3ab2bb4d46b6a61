"""Sampled against exact, calibration and predictive checks."""
