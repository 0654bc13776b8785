"""The Encoders, which turn samples into records."""
