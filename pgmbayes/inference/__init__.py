"""Exact inference: factors, variable elimination and the junction tree."""
