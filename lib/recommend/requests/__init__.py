"""Lists made at a request: the items' side is saved at night, and the user's side is worked out when they ask."""
