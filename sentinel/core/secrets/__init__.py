"""Back ends that hold secrets, and the masking of what they hand out."""
