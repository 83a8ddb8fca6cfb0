"""The tools that come with geng: `geng NAME` calls `main(argv)` in NAME.py."""
