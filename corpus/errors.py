"""The errors that users see."""


class SpanloopError(Exception):
    """A fault that the user can mend. The message names the offending value and the remedy."""


class DocumentError(SpanloopError):
    """A document contradicts itself."""
