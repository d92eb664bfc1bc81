"""How the lists are made: the settings that are tuned on the data, and what orders the candidates."""

from pydantic import BaseModel

RANKER = "ranker"


class AlsRecipe(BaseModel, frozen=True):
    half_life: float = 4.0
    """In horizons, as are all half-lives here."""
    regularisation: float = 30.0
    confidence: float = 10.0
    """What a fresh like weighs against an item that the user passed over."""
    factors: int = 64


class EaseRecipe(BaseModel, frozen=True):
    half_life: float = 4.0
    regularisation: float = 200.0


class FadingRecipe(BaseModel, frozen=True):
    half_life: float


class Recipe(BaseModel, frozen=True):
    als: AlsRecipe = AlsRecipe()
    ease: EaseRecipe = EaseRecipe()
    trending: FadingRecipe = FadingRecipe(half_life=0.5)
    history: FadingRecipe = FadingRecipe(half_life=4.0)
    rank_by: str = "trending"
    """`ranker`, or the name of a source."""

    def ranked_by(self, name: str) -> "Recipe":
        return self.model_copy(update={"rank_by": name})
