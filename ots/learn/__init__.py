"""Features and labels in, scorers and their held-out answers out."""
