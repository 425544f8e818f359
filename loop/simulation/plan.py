"""What a simulation runs: the loop's settings, and how much is answered when."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from spanloop.loop.settings import Asks, Method, RoundSettings
from spanloop.loop.windows import Recipe

# sequential: entity questions, then relation questions. oracle: the entities are given for nothing.
Schedule = Asks | Literal["sequential", "oracle"]

# Ye et al. (2023). 200 of its corpus's sentences have about as many characters as its 450 windows.
_PAPER = {"seed_share": 0.2, "rounds": 7, "tasks": 450, "budget": 1.0, "random_seed": True}
_PAPER_SENTENCES = 200
_QUESTIONS = {"seed_share": 0.05, "tasks": 100}  # the batch of Lourentzou et al. (2018)


@dataclass(frozen=True)
class Plan:
    settings: RoundSettings
    schedule: Schedule = "windows"
    seed: int = 0
    # Shares of the pool's characters: for the sentences that the first model learns, and for everything.
    seed_share: float = 0.025
    budget: float = 0.4
    random_seed: bool = False  # rather than the loop's own first batch
    # Without a number of tasks, each round adds this share of what has been spent.
    tasks: int | None = None
    growth: float = 0.7
    rounds: int | None = None
    recipe: Recipe | None = None

    @classmethod
    def of(cls, method: Method = "spanloop", schedule: Schedule = "windows", **given: Any) -> Self:
        """The method's defaults, and over them those fields of a plan or its settings that are not None."""
        given = {name: value for name, value in given.items() if value is not None}
        options = {name: given.pop(name) for name in RoundSettings.model_fields if name in given}
        asks = {"sequential": "entities", "oracle": "relations"}.get(schedule, schedule)
        settings = RoundSettings.model_validate({"method": method, "asks": asks, **options})
        defaults: dict[str, Any] = {} if schedule == "windows" else _QUESTIONS
        if method in ("fal", "sal", "sdsal"):
            defaults = _PAPER | ({"tasks": _PAPER_SENTENCES} if method == "fal" else {})
            if "budget" in given:  # The budget then ends the run, and must leave something to choose.
                defaults |= {"rounds": None, "seed_share": min(_PAPER["seed_share"], given["budget"] / 2)}
        return cls(settings, schedule, **(defaults | given))
