"""Makes up `shardsmith.stream`: who reads which records (`plan`), how (`mixing`), and how far (`progress`)."""
