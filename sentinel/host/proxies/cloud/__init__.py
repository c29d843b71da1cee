"""Creates and destroys machines at a cloud provider. Start with provider.py."""
