"""The loop, replayed against gold labels."""
