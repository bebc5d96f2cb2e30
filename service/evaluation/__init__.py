"""Labelled datasets, and how well predictions agree with them."""
