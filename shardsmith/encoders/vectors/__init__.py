"""`--model`: storing a network's output in place of each image."""
