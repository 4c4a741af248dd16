"""Solver backbones, their add-ons, and frozen encoders."""
