"""Looking at a user's exports, and proposing a config for them. This is `nightmill init`."""
