"""What a comparison can detect, found by simulating it."""
