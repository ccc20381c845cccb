"""What several rules need to know about the source."""
