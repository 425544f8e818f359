"""The vocabulary that all of spanloop shares."""

from spanloop.corpus.document import Document, Relation, Schema, Span, Stretch
from spanloop.corpus.errors import DocumentError, SpanloopError

__all__ = ["Document", "DocumentError", "Relation", "Schema", "Span", "SpanloopError", "Stretch"]
