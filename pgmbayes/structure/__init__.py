"""Scores and searches: statistics in, DAG out."""
