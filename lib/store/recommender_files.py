"""The files in the model folder of a `train` release. A `refresh` release has the last three."""

RECOMMENDER = "recommender.npz"
RANKER_WEIGHTS = "ranker.npz"
RATINGS = "ratings.npz"
LISTS = "lists.npz"
SNAPSHOT = "snapshot.npz"
AUDIENCE = "audience.npz"
"""Of `refresh` alone."""
