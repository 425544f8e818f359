import json
from dataclasses import replace
from itertools import islice

import pytest
from click.testing import CliRunner

from spanloop.cli.main import main
from spanloop.corpus.formats import jsonl, read_documents
from spanloop.corpus.scoring import evaluate
from spanloop.loop.asks import Ask
from spanloop.loop.simulation.annotator import answer
from spanloop.loop.simulation.ledger import Ledger
from spanloop.loop.simulation.plan import Plan
from spanloop.loop.simulation.run import Simulation
from spanloop.model import trainer
from tests import clinic
from tests.model.samples import marked
from tests.tiny_encoder import build_tiny_encoder

POOL, TEST = clinic.sentences(70)[:50], clinic.sentences(70)[50:]
GOLD = marked("[药甲|药]致[症甲|症]，[药乙|药]致[症乙|症]。", (0, 1, "引起"), (2, 3, "引起"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulation")
    build_tiny_encoder(folder / "encoder", [one.text for one in POOL])
    for name, documents in (("pool", POOL), ("test", TEST)):
        (folder / f"{name}.jsonl").write_text("".join(jsonl.write(documents)), encoding="utf-8")
    return folder


@pytest.fixture
def hasty(monkeypatch):
    """For tests of the book-keeping, where it does not matter how good the models are."""
    monkeypatch.setattr(trainer, "_EPOCH_STEPS", (3, 3))


def simulate(folder, out, *options, pool="pool.jsonl"):
    arguments = [
        folder / pool,
        folder / "test.jsonl",
        "--out",
        out,
        "--encoder",
        folder / "encoder",
        *options,
    ]
    return CliRunner().invoke(main, ["simulate", *map(str, arguments)])


def curve(out):
    points = map(json.loads, (out / "curve.jsonl").read_text().splitlines())
    return [{key: value for key, value in point.items() if key != "cpu_seconds"} for point in points]


def test_a_window_reveals_its_entities_and_their_links_and_pays_for_both():
    ledger = Ledger([GOLD], entities_given=False)
    assert not ledger.settle(Ask("0", (0, 3)), limit=4)
    assert ledger.settle(Ask("0", (0, 3)), limit=5)
    (known,) = ledger.labelled()
    assert (known.spans, known.relations, known.reviewed) == (GOLD.spans[:2], GOLD.relations[:1], ((0, 3),))
    assert (ledger.characters_labelled, ledger.characters_shown, ledger.cost) == (5, 12, 5 + 0.25 * 9 + 10)
    ledger.count_edits(Ask("0", (0, 3)), GOLD.with_spans([GOLD.spans[0], GOLD.spans[2]]))
    assert ledger.edits == 2  # the missing entity and its link


def test_a_narrow_question_reveals_nothing_else():
    assert answer(GOLD, Ask("0", (0, 12), "entities")) == replace(GOLD, relations=())
    rejected = answer(GOLD, Ask("0", (0, 12), "confirm", ((0, 2, "药"), (9, 11, "症")), "引起"))
    assert not rejected.spans and not rejected.relations
    ledger = Ledger([GOLD], entities_given=False)
    ledger.settle(Ask("0", (0, 12), "confirm", ((0, 2, "药"), (3, 4, "症")), "引起"))
    assert ledger.labelled()[0].spans == GOLD.spans[:2]
    assert ledger.spent == 0.25 * 12 + 2  # the redrawn entity


def test_the_papers_methods_run_as_in_the_paper():
    plan = Plan.of("sdsal")
    assert (plan.seed_share, plan.rounds, plan.tasks, plan.budget) == (0.2, 7, 450, 1.0)
    assert (plan.settings.min_window, plan.settings.max_window) == (40, 45)


def test_the_command_learns_and_keeps_to_its_budget(folder, tmp_path):
    result = simulate(
        folder, tmp_path, "--budget", 0.4, "--seed-share", 0.2, "--min-window", 4, "--max-window", 8
    )
    assert result.exit_code == 0, result.output
    last, labelled = curve(tmp_path)[-1], list(read_documents(tmp_path / "labelled.jsonl"))
    seen = {
        (one.id, at)
        for one in labelled
        for a, b in (*one.reviewed, *(s.stretch for s in one.spans))
        for at in range(a, b)
    }
    assert last["characters_labelled"] == len(seen)
    assert 0.37 < len(seen) / sum(len(one.text) for one in POOL) <= 0.4
    assert last["entity_f1"] > 0.8
    assert all(point["suggestion_entity_f1"] >= point["entity_f1"] for point in curve(tmp_path))
    assert evaluate([POOL[int(one.id)] for one in labelled], labelled).triples.precision == 1
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")

    assert simulate(folder, tmp_path, "--budget", 0.5).output.count("other files or options") == 1
    assert curve(tmp_path)[-1] == last


@pytest.mark.parametrize(
    "options", [{"method": "sdsal", "min_window": 4, "max_window": 6}, {"schedule": "adaptive"}]
)
def test_an_interrupted_run_ends_as_an_unbroken_one(folder, tmp_path, hasty, options):
    plan = Plan.of(encoder=str(folder / "encoder"), effort="quick", tasks=6, rounds=2, **options)
    list(Simulation(POOL, TEST, plan, tmp_path / "whole").rounds())
    rounds = Simulation(POOL, TEST, plan, tmp_path / "broken").rounds()
    list(islice(rounds, 2))
    rounds.close()
    assert len(curve(tmp_path / "broken")) == 2
    assert len(list(Simulation(POOL, TEST, plan, tmp_path / "broken").rounds())) == 3
    assert curve(tmp_path / "broken") == curve(tmp_path / "whole")
    assert len({(tmp_path / name / "labelled.jsonl").read_text() for name in ("whole", "broken")}) == 1


@pytest.mark.parametrize("asks", ["sequential", "oracle"])
def test_schedules_ask_their_own_kinds(folder, tmp_path, hasty, asks):
    result = simulate(folder, tmp_path, "--asks", asks, "--budget", 0.3)
    assert result.exit_code == 0, result.output
    kinds = [set(point["kinds"]) - {"window"} for point in curve(tmp_path)]
    assert kinds[1] == {"entities" if asks == "sequential" else "relations"} and "relations" in kinds[-1]
    assert curve(tmp_path)[-1]["budget_spent"] <= 0.3


def test_unusable_input_is_refused(folder, tmp_path):
    (folder / "plain.txt").write_text("没有标注。\n", encoding="utf-8")
    assert "not labelled in full" in simulate(folder, tmp_path, pool="plain.txt").output
    assert "leave out one" in simulate(folder, tmp_path, "--method", "sal", "--asks", "adaptive").output
    assert "raise --budget" in simulate(folder, tmp_path, "--budget", 0.001).output
    (tmp_path / "notes.txt").touch()
    assert "holds notes.txt" in simulate(folder, tmp_path).output
