"""Commands that steer a project's models and predictions."""

COMMANDS = ()
