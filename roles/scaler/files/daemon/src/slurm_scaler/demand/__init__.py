"""How many more nodes the queue could use."""
