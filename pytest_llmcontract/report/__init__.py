"""What a run leaves behind: the terminal summary and the results folder."""
