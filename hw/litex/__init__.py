"""The accelerator as a core of a LiteX SoC."""
