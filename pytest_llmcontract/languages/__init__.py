"""The formal languages that outputs are written in: JSON, JSON Schema, patterns and GBNF."""
