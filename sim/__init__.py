"""The NumPy reference and the RTL simulation."""
