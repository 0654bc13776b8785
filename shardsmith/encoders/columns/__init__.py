"""Further columns as typed features."""
