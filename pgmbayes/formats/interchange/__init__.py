"""The network files of other programs: a module per format, and what they share."""
