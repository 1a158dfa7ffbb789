"""What one call of a model must return: the prompt, the output, registries and alignment."""
