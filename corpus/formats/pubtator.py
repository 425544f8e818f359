"""PubTator: a title and an abstract, their mentions, and relations between the mentions' concepts."""

import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby, product

from spanloop.corpus.document import Document, Span, Stretch
from spanloop.corpus.formats.files import InputFile
from spanloop.corpus.formats.labels import Link, align, assemble, whole

PASSAGE = re.compile(r"([^\s|]+)\|([ta])\|(.*)")
_MENTION = re.compile(r"[^\t]+\t([0-9]{1,12})\t([0-9]{1,12})\t([^\t]*)\t([^\t]+)(?:\t([^\t]*).*)?")
# A bar parts the concepts of one mention, except in the id of a sequence variant, such as p|SUB|V|600|E.
_VARIANT = re.compile(r"\|(?:SUB|DEL|INS|INDEL|DELINS|DUP|FS|Allele)\|")
_RELATION = re.compile(r"[^\t]+\t([^\t0-9][^\t]*)\t([^\t]+)\t([^\t]+)(?:\t.*)?")


def _document(file: InputFile, id: str, lines: Iterable[tuple[int, str]]) -> Document:
    passages: dict[str, str] = {}
    spans: dict[Hashable, Span] = {}
    quotes: list[tuple[list[Stretch], str]] = []
    mentions_of: dict[str, list[int]] = {}
    concept_links: list[tuple[str, ...]] = []
    for number, line in lines:
        if (passage := PASSAGE.fullmatch(line)) and passage[2] not in passages:
            passages[passage[2]] = passage[3]
        elif passages and (mention := _MENTION.fullmatch(line.rstrip())):
            spans[number] = span = Span(int(mention[1]), int(mention[2]), mention[4].strip())
            with file.at(number):
                Document(id, " ".join(passages.values()), (span,))
            quotes.append(([span.stretch], mention[3]))
            for concept in re.split(
                "[,;]" if _VARIANT.search(mention[5] or "") else "[|,;]", mention[5] or ""
            ):
                mentions_of.setdefault(concept, []).append(number)
        elif passages and (relation := _RELATION.fullmatch(line.rstrip())):
            concept_links.append(relation.groups())
        else:
            expected = "one 'ID|t|title', one 'ID|a|abstract', then tab-separated mentions and relations"
            raise file.error(number, f"expected {expected}, not {line!r:.60}")

    where = f"document {id}"
    # Spaces after a title may or may not have been there when the offsets were counted.
    texts = [" ".join(filter(None, map(trim, passages.values()))) for trim in (str.rstrip, str)]
    text = align(texts, quotes, file.notes, where)
    links: list[Link] = []
    for label, head, tail in concept_links:
        pairs = list(product(mentions_of.get(head, []), mentions_of.get(tail, [])))
        links += [(*pair, label, None) for pair in pairs if pair[0] != pair[1] or len(pairs) == 1]
        if pairs:
            file.notes.add("relations between concepts, listed for every pair of mentions")
        else:
            file.notes.add("relations of a concept that is never mentioned, left out", where)
            file.notes.unplaced[label] += 1
    if not spans:
        return Document(id, text)
    with file.at(number):
        return assemble(replace(whole(id, text), by_name=bool(links)), spans, links, file.notes, where)


def read(file: InputFile) -> Iterator[Document]:
    lines = ((number, line.lstrip()) for number, line in file.lines() if line.strip())
    for id, group in groupby(lines, key=lambda pair: re.split(r"[|\t]", pair[1], maxsplit=1)[0]):
        yield _document(file, id, group)
