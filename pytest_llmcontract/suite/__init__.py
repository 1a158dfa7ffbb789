"""A suite: its cases and arms."""
