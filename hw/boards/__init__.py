"""Boards: what surrounds the accelerator on each, and how it is built."""
