"""Arms to requests, and requests to generations through the cache."""
