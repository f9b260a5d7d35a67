"""Experiment files, their plans and fingerprints, and their published results."""
