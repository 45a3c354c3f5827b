"""Checkpoints in the trainer's format."""
