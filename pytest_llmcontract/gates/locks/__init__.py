"""Locks: what they freeze, and how they are checked."""
