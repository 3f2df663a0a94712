"""The ULX3S's 16-bit SDRAM as the accelerator's memory. LiteDRAM generates the controller."""
