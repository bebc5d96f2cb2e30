"""From a graph and its inputs' shapes to a plan. It needs no driver."""
