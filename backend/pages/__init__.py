"""The pages under /projects."""
