"""What a network's inputs and outputs mean: descriptions, heads, images and predictions."""
