"""Frozen encoders, for replay of features."""
