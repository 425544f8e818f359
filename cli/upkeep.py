"""`spanloop doctor` and `spanloop tidy`."""

COMMANDS = ()
