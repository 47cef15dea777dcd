"""The run folder, and the export that lets a model be used without it."""
