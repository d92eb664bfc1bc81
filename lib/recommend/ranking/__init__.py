"""From the sources' candidates to each user's list."""
