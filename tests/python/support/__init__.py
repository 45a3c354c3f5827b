"""What the tests share: running the command, small models, and training in PyTorch."""
