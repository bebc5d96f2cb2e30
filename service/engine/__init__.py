"""The engines that run graphs on devices, and the facade over them that every transport calls."""
