"""Reading data, and cutting it into tasks."""
