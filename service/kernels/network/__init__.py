"""The operations that networks are made of. They have no routes."""
