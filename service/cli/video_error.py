"""What is wrong with a video."""


class VideoError(Exception):
    """Its message has no URL, which may hold a password."""
