"""The processes that share a model, and their communicator."""
