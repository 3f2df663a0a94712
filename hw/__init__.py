"""The hardware: its configuration, command set, register map and RTL."""
