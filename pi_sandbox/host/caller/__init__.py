"""What the host keeps about one extension, in parts that each own their state. Start at `caller`."""
