"""Links to the files that the daemon shares with the collection's modules."""
