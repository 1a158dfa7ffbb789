"""Whether an answer is what a case expects, and where it differs."""
