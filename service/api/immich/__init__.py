"""The protocol of Immich's machine-learning container, and its cache of models."""
