"""The tensor that stands for a whole parameter, and every operation on it."""
