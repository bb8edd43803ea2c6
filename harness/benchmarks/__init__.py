"""Measurements of time and memory. Measuring, storing and drawing are kept apart."""
