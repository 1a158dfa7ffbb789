"""Metrics, intervals, verdicts, baselines and locks."""
