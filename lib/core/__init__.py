"""What all flows must agree on: the meaning of an event, and of "now"."""
