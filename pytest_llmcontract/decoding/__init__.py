"""Requests to generations."""
