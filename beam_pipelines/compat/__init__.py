"""Drop-in replacements for widely copied scripts."""
