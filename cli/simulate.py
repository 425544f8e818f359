"""`spanloop simulate`."""

COMMANDS = ()
