"""Amaranth components, one a file."""
