"""`cas doctor`: the real actors, on a tiny model, in the layout that a run would have."""
