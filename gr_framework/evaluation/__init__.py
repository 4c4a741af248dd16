"""Accuracy, health checks and replay quality."""
