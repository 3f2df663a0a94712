"""From a model file to a program."""
