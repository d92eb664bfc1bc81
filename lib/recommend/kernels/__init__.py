"""Compiled loops for top-k search, and the two forms of scores that they search."""
