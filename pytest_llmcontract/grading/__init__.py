"""Generations to results."""
