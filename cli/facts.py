"""`spanloop facts`."""

COMMANDS = ()
