"""What makes a source slow, and what converting it would give. Nothing here writes."""
