"""The files in the model folder of a `train` release."""

RECOMMENDER = "recommender.npz"
RANKER_WEIGHTS = "ranker.npz"
RATINGS = "ratings.npz"
LISTS = "lists.npz"
