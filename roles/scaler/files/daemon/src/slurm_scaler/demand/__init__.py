"""How many further nodes the queue could use."""
