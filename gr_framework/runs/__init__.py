"""Whole runs and studies: configuration, evaluation, logging and the run folder."""
