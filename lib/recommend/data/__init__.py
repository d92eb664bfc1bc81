"""The log as arrays, and what is counted from it."""
