"""Wraps a model, and hooks it into the rest of a training loop."""
