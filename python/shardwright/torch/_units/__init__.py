"""A module's parameters in the engine, through forward and backward."""
