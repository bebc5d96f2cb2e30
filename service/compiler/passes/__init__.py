"""Each pass takes a network's layers to others that give the same answer with less work."""
