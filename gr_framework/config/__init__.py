"""Presets, files and flags in; one validated configuration out."""

from gr_framework.config.resolution import scholar_from_preset

__all__ = ["scholar_from_preset"]
