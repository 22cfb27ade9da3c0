"""Reading and changing a scaling group."""
