"""Documents into and out of Label Studio: a live project, or its files."""
