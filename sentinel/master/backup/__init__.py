"""A master in one encrypted file, and back."""
