"""The labels of a simulated project, and what they have cost."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from spanloop.corpus import Document
from spanloop.loop.asks import Ask, shown, taught
from spanloop.loop.cost import SHARES, Cost, context_length
from spanloop.loop.pool import PoolText
from spanloop.loop.simulation.annotator import answer, characters_labelled, combine, covered, edits


class Ledger:
    """Texts are named by their position, since a file's ids can repeat."""

    def __init__(self, gold: Sequence[Document], *, entities_given: bool) -> None:
        self._gold = gold
        self.pool = [PoolText(Document(str(i), one.text, by_name=one.by_name)) for i, one in enumerate(gold)]
        self.held_out: list[Document] = []
        self.size = sum(len(document.text) for document in gold)
        self.kinds: Counter[str] = Counter()
        self.spent = self.cost = 0.0
        self.characters_labelled = self.characters_shown = self.edits = 0
        for index, one in enumerate(gold if entities_given else ()):
            tagged = replace(self.pool[index].document, spans=one.spans, tagged=((0, len(one.text)),))
            self.pool[index] = PoolText(tagged.settled())

    def settle(self, ask: Ask, *, limit: float = float("inf")) -> bool:
        """Take in an answer, unless that would bring the spending over `limit`."""
        index = int(ask.document_id)
        item, submitted = self.pool[index], answer(self._gold[index], ask)
        known, (start, end) = item.document, ask.window
        document = combine(known, taught(ask, submitted))
        labelled = characters_labelled(document) - characters_labelled(known)
        if ask.kind in ("window", "blind"):
            price = float(labelled)
            drawn = max(0, labelled - (end - start))
        else:
            drawn = covered(one.stretch for one in submitted.spans if ask.spans and one.key not in ask.spans)
            price = SHARES[ask.kind] * (end - start) + drawn
        if self.spent + price > limit:
            return False
        self.spent += price
        self.cost += Cost().of(ask, len(known.text)) + drawn
        self.characters_labelled += labelled
        self.characters_shown += end - start + context_length(ask.window, len(known.text))
        self.kinds[ask.kind] += 1
        if ask.kind == "blind":
            self.held_out.append(document)
            self.pool[index] = replace(item, askable=False, declined=((0, len(known.text)),))
        else:
            answered = (*item.answered, ask.window) if ask.kind == "window" else item.answered
            self.pool[index] = replace(item, document=document, answered=answered)
        return True

    def count_edits(self, ask: Ask, suggestion: Document) -> None:
        self.edits += edits(ask, shown(ask, suggestion), answer(self._gold[int(ask.document_id)], ask))

    def labelled(self) -> list[Document]:
        """All that the annotator gave, under the pool's own ids."""
        documents = {item.document.id: item.document for item in self.pool if item.document.is_labelled}
        documents |= {document.id: document for document in self.held_out}
        return [replace(documents[name], id=self._gold[int(name)].id) for name in sorted(documents, key=int)]
