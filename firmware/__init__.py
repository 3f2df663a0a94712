"""The host's side: program file, driver and devices. It needs NumPy alone."""
