"""The jobs that the command hands to Python. It carries these files inside itself."""
