"""Presets, files and flags in; one validated configuration out."""
