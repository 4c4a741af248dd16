"""What can be done with a trained scholar: predict, evaluate, inspect, compress, export."""
