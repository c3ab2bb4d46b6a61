"""The layout of a saved model, as docs/saved-models.md states it."""
