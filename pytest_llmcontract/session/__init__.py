"""One run, with nothing of pytest in it: plan, decode, grade and decide."""
