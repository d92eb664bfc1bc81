"""Rating models, retrieval and ranking."""
