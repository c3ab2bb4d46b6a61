"""Network files and saved models."""
