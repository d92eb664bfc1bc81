"""All that is particular to a candidate source. Plug-ins import this module, so it loads no numeric library."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from nightmill.lib.core.plugins import Spec

if TYPE_CHECKING:
    from nightmill.lib.recommend.arrays import Flags, Floats, Ints, Texts
    from nightmill.lib.recommend.data.dataset import Dataset
    from nightmill.lib.recommend.data.history import History
    from nightmill.lib.recommend.data.popular import Popular
    from nightmill.lib.recommend.kernels.neighbours import Neighbours

Factors = tuple[Any, Any]
"""Users × keys and keys × items, as NumPy or sparse arrays. Their product is each user's score for each item."""


@dataclass(frozen=True)
class Tunable:
    """A hyperparameter, which tuning multiplies or divides by `step`. It stays whole if `default` is an int."""

    default: float
    low: float
    high: float
    step: float = 3
    needs_times: bool = False

    @classmethod
    def half_life(cls, horizons: float) -> Tunable:
        return cls(float(horizons), 1 / 32, 250, needs_times=True)


@dataclass(frozen=True)
class FitContext:
    history: History
    params: Mapping[str, float]
    """The values of the source's hyperparameters."""
    seed: int
    steps: int
    """The most gradient steps that a network should take."""
    normalise: Literal["item", "user"]
    log_curve: Callable[[str, Iterable[tuple[int, float]]], None] = lambda name, points: None
    start: Any = None
    """The model of an earlier fit, if there is one to continue from."""
    share: float = 1
    """The share of `steps` that is enough for a network that continues from `start`."""
    start_items: Ints | None = None
    """For each of today's items, its position at that fit, or -1."""


@dataclass(frozen=True)
class SourceContext:
    history: History
    """Today's rows, which may have users and items that the fit did not see."""
    own: History
    """The users whose side is wanted. For a plug-in that is `history`. Other users get theirs from `user_sides`."""
    params: Mapping[str, float]
    model: Any
    """What `fit` returned."""
    fitted_items: Ints
    """For each of today's items, its position at the fit, or -1."""
    users: Ints
    """The users whose scores will be asked for. A source may leave the others' rows empty."""
    allowed: Flags
    """Per item, whether it may be recommended."""
    popular: Callable[[], Popular]
    neighbours: Callable[[], Neighbours | None] = lambda: None


@dataclass(frozen=True)
class Listed:
    """The entries of some lists, with a source's scores for them."""

    history: History
    users: Ints
    items: Ints
    scores: Floats


@dataclass(frozen=True, eq=False)
class CandidateSourceSpec(Spec):
    name: str
    build: Callable[[SourceContext], Factors | None]
    """Runs at every refresh. None where the data cannot feed the source."""
    reason: str | Mapping[str, Callable[[Listed], Flags | bool]]
    """Why an item is in a list. `{key}` is the key that adds most to its score, and `{verb}` what the user did with
    that item. Of several wordings, the first whose condition holds is used."""
    _: KW_ONLY
    title: str | None = None
    """A few plain words for plots, such as "Bought next". By default the name."""
    fit: Callable[[FitContext], Any] | None = None
    """Runs in `train`. It returns the model to save: an array or a dict of arrays, or None where the data is too thin.
    Whatever is kept per user goes into arrays named `user_…` beside `user_ids`, from which `forget` erases a row."""
    request_arrays: Callable[[Dataset, Any, Mapping[str, Any]], Mapping[str, Any]] | None = None
    """For a built-in source, what its function in `user_sides` needs, from the data, the model, and its
    hyperparameters with its `item_vectors`."""
    hyperparameters: Mapping[str, Tunable] = field(default_factory=dict)
    depth: int | None = None
    """How many candidates it gives each user. By default that follows the size of the data."""
    personalised: bool = True
    key_names: Callable[[Dataset], Texts] = lambda data: data.titles
    """The words for `{key}`."""
    reason_penalty: int = 0
    """The source that ranked an item highest gives the reason. This is added to the rank of one that says little."""
    item_embedding: Callable[[Floats], Floats] | None = None
    """From its item vectors, those that similar items are found by. The first source that knows an item counts."""
    cosine_feature: bool = False
    """Whether the ranker also gets the cosine between a user's and an item's vector."""
    cpus: Literal["all", "one", "rest"] = "all"
    """A fit that gains nothing from more than `one` CPU runs beside those that make do with the `rest`."""
    stored_as: str | None = None
    """The name of its model in the saved arrays, if that is not `name`."""

    @property
    def model_key(self) -> str:
        return self.stored_as or self.name
