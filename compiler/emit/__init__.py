"""A schedule to commands."""
