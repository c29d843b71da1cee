"""All that an operator can ask of the master."""
