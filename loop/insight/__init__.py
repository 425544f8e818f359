"""What a project's lead wants to know: how good, whether to go on, and which labels are wrong."""
