"""The secret back ends: a module for each `type`, with `Settings` and `Backend`."""
