"""Gives the model another form of the output, and carries its answer back."""
