"""Corrupt a tenth of a corpus's training relations, and count the true errors atop the review list.

    python -m benchmarks.label_errors DATA [--corpus NAME] [--seed N] [--share 1.0] [--cache-dir DIR]

Of the corruptions, half delete a link, a quarter reverse one, an eighth re-point one and an eighth add one.
A re-pointed or added link joins entities of the usual types, so only the sentence gives it away; ADE has
too few unlinked pairs for more of those. An item is true only if its label was planted or removed: the
corpus's own errors count as false alarms.
"""

import random
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import click

from benchmarks.accuracy import CORPORA
from spanloop.corpus import Document, Relation, Schema
from spanloop.corpus.formats import read_documents
from spanloop.loop.insight.claims import Claim, claims_of
from spanloop.loop.insight.opinions import cross_validate
from spanloop.loop.insight.suspects import Suspect, find_suspects

KINDS = {"re-pointed": 1 / 8, "added": 1 / 8, "deleted": 1 / 2, "reversed": 1 / 4}
CORRUPTED = 0.1
TOP = 50
# By document id and label: the kind of corruption, and its number.
Planted = dict[tuple[str, Claim], tuple[str, int]]


def _outcomes(document: Document, link: Relation, kind: str) -> list[tuple[Relation, ...]]:
    """What could stand in the link's place."""
    if kind == "deleted":
        return [()]
    if kind == "reversed":
        return [(replace(link, head=link.tail, tail=link.head),)]
    types = [span.label for span in document.spans]
    unlinked = [
        other
        for head, tail in product(range(len(types)), repeat=2)
        if (types[head], types[tail]) == (types[link.head], types[link.tail])
        and (head == link.head) != (tail == link.tail)
        and (other := replace(link, head=head, tail=tail)) not in document.relations
    ]
    return [(link, other) if kind == "added" else (other,) for other in unlinked]


def corrupt(documents: Sequence[Document], seed: int) -> tuple[list[Document], Planted]:
    rng = random.Random(seed)
    links = [(index, link) for index, document in enumerate(documents) for link in document.relations]
    rng.shuffle(links)
    quotas = {kind: round(CORRUPTED * share * len(links)) for kind, share in KINDS.items()}
    corrupted, planted = list(documents), Planted()
    shortfall = 0
    for kind, quota in quotas.items():
        done, left, quota = 0, [], quota + shortfall
        for index, link in links:
            before = corrupted[index]
            outcomes = _outcomes(before, link, kind) if done < quota else []
            rng.shuffle(outcomes)
            for outcome in outcomes:
                after = replace(
                    before, relations=(*(one for one in before.relations if one != link), *outcome)
                )
                changed = [(before.id, claim) for claim in claims_of(before).keys() ^ claims_of(after).keys()]
                if changed and planted.keys().isdisjoint(changed):  # or it would undo an earlier one
                    planted |= dict.fromkeys(changed, (kind, done))
                    corrupted[index], done = after, done + 1
                    break
            else:
                left.append((index, link))
        links, shortfall = left, quota - done
    return corrupted, planted


def report(suspects: Sequence[Suspect], planted: Planted) -> None:
    def found(items: Sequence[Suspect]) -> list[tuple[str, int]]:
        return [planted[key] for one in items if (key := (one.document.id, one.claim)) in planted]

    def line(name: str, items: Sequence[Suspect]) -> None:
        kinds = Counter(kind for kind, _ in set(found(items)))
        share = f"{len(found(items)) / len(items):.0%}" if items else "-"
        click.echo(f"| {name} | {len(items)} | {share} | {' | '.join(str(kinds[kind]) for kind in KINDS)} |")

    totals = Counter(kind for kind, _ in set(planted.values()))
    click.echo(f"| Items | Count | True errors | {' | '.join(KINDS)} |\n|{'---|' * (3 + len(KINDS))}")
    click.echo(f"| Planted | {totals.total()} | | {' | '.join(str(totals[kind]) for kind in KINDS)} |")
    line(f"Top {TOP}", suspects[:TOP])
    subtle = [one for one in suspects if planted.get((one.document.id, one.claim), ("",))[0] != "reversed"]
    line(f"Top {TOP}, the reversed links set aside", subtle[:TOP])
    line(f"Top {TOP} of the relations among those", [one for one in subtle if one.claim.is_link][:TOP])
    line("As many as were planted", suspects[: totals.total()])
    line("The whole list", suspects)
    for fault in ("missing", "wrong", "misdirected"):
        links = [one for one in suspects if one.claim.is_link and one.fault == fault]
        line(f"Top {TOP} of the relations called {fault}", links[:TOP])


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--corpus", type=click.Choice(["ade", "cmeie-disease"]), default="ade")
@click.option("--seed", type=int, default=0)
@click.option("--share", type=click.FloatRange(0, 1), default=1.0, help="The share of sentences to use.")
@click.option("--cache-dir", type=click.Path(file_okay=False, path_type=Path))
def main(data: Path, corpus: str, seed: int, share: float, cache_dir: Path | None) -> None:
    file, _, encoder = CORPORA[corpus]
    clean = [replace(one, id=str(index)) for index, one in enumerate(read_documents(data / corpus / file))]
    documents, planted = corrupt(random.Random(seed).sample(clean, round(share * len(clean))), seed)
    started = time.process_time()
    opinions = cross_validate(
        documents, Schema.of(documents), encoder=encoder, cache_dir=cache_dir, seed=seed
    )
    click.echo(f"Cross-validation took {time.process_time() - started:.0f} CPU s.\n\nWith the model:\n")
    report(find_suspects(documents, opinions=opinions), planted)
    click.echo("\nWithout it:\n")
    report(find_suspects(documents), planted)


if __name__ == "__main__":
    main()
