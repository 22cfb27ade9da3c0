"""Real parts and stand-ins to run the collection against. Never shipped."""
