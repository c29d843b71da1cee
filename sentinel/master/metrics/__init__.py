"""What the master can say of its own health and its fleet's."""
