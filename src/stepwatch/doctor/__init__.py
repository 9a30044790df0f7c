"""`stepwatch doctor`: what would stop a measurement here, or make one hard to trust."""
