"""What a round can be told."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

# Longer texts would hold up a round, and outlast Label Studio's 100 s wait for a prediction.
MAX_TEXT_LENGTH = 50_000

# Ye et al. (2023) ask for whole sentences (fal), windows (sal), or windows with a dictionary (sdsal).
Method = Literal["spanloop", "fal", "sal", "sdsal", "random"]
Strategy = Literal["least-confidence", "entropy", "margin", "random"]
Asks = Literal["windows", "adaptive", "entities", "relations", "confirm"]
_PAPER_WINDOWS = ("sal", "sdsal")
_PAPER_LENGTHS = {"min_window": 40, "max_window": 45}


class RoundSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    top_k: int = Field(default=50, ge=1, le=5000)
    # Window lengths count tokens: characters in Chinese, words in English.
    min_window: int = Field(default=3, ge=1, le=512)
    max_window: int = Field(default=28, ge=1, le=512)
    method: Method = "spanloop"
    strategy: Strategy = "least-confidence"
    asks: Asks = "windows"
    # Confirm questions about likely facts that are not yet known come first.
    find_new_facts: bool = False
    # How many texts one round scores.
    pool_size: int = Field(default=5000, ge=1)
    effort: Literal["auto", "quick", "full"] = "auto"
    encoder: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _fill_in_the_method(cls, given: Any) -> Any:
        is_papers = isinstance(given, dict) and given.get("method") in _PAPER_WINDOWS
        return _PAPER_LENGTHS | given if is_papers else given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min_window > self.max_window:
            raise ValueError(f"min_window ({self.min_window}) exceeds max_window ({self.max_window})")
        if self.method != "spanloop" and self.asks != "windows":
            raise ValueError(f"method {self.method} has no {self.asks} questions; leave out one of the two")
        if self.method != "spanloop" and self.find_new_facts:
            raise ValueError(f"method {self.method} cannot find_new_facts; leave out one of the two")
        return self

    @property
    def usual_window(self) -> int:
        """The least length of a window that is not chosen for its cost."""
        return (
            self.min_window if self.method in _PAPER_WINDOWS else max(self.min_window, self.max_window // 2)
        )

    @property
    def is_random(self) -> bool:
        return "random" in (self.method, self.strategy)
