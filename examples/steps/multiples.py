"""Small multiples, each built on the one before."""
