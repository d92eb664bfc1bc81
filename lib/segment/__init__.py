"""K-means on customer behaviour."""
