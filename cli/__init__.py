"""Commands, progress bars and messages."""
