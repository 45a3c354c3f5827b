"""Optimizers, loss scaling and averages that use the engine's own passes."""
