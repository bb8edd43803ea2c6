"""Data sets, training, measuring, experiments and the command line."""
