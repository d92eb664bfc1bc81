"""Deep Q-learning and the Mars rover."""
