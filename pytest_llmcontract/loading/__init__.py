"""Reads users' files: YAML, JSON, tables and cells, and the keys that each file takes."""
