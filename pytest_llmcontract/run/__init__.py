"""Arms to requests, and generations to results."""
