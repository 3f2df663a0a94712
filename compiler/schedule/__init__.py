"""Tiles, groups and places for the passes."""
