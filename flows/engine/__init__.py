"""What all flows share: the project, staleness, tracking, release, delivery and the night."""
