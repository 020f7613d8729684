"""Searches, sampling, periodic lists and condensation."""
