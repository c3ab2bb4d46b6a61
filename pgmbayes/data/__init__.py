"""Files and frames to a schema, coded rows and additive statistics."""
