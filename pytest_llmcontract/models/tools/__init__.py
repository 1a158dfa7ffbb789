"""Tool calls as a chat template writes them: prompts, formats and the parser."""
