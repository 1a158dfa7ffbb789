"""The constraint on a reply that may call tools."""
