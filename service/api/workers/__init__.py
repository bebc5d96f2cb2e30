"""Further processes that answer predictions on the same port, where one interpreter cannot keep a GPU busy."""
