"""Layers to the passes that the datapath can make."""
