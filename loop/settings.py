"""What a round can be told."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

# Longer texts would hold up a round, and outlast Label Studio's 100 s wait for a prediction.
MAX_TEXT_LENGTH = 50_000


class RoundSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    top_k: int = Field(default=50, ge=1, le=5000)
    # Window lengths count the encoder's tokens: characters in Chinese, word pieces in English.
    min_window: int = Field(default=14, ge=1, le=512)
    max_window: int = Field(default=28, ge=1, le=512)
    strategy: Literal["least-confidence", "entropy", "margin"] = "least-confidence"
    # How many texts one round scores. A larger pool is sampled afresh each round.
    pool_size: int = Field(default=5000, ge=1)
    effort: Literal["auto", "quick", "full"] = "auto"
    encoder: str | None = None

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if self.min_window > self.max_window:
            raise ValueError(f"min_window ({self.min_window}) exceeds max_window ({self.max_window})")
        return self
