"""From a snapshot to a list of actions. Nothing here reads a clock or talks to a service."""
