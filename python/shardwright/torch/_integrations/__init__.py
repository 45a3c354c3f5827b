"""Makes scripts, and the libraries that they use, train on the engine without an edit."""
