"""The record of a fit, its posteriors, and the questions that they answer."""
