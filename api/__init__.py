"""Amaranet: an int8 CNN accelerator for FPGAs, with its compiler, driver and simulation."""
