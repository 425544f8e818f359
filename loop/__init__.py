"""One round of active learning: labels in, asks out."""
