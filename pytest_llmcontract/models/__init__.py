"""From a model's name to files that a back end can load, and from messages to tokens."""
