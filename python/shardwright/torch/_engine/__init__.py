"""The engine's model, and the shards that lie in it."""
