"""Images of a system: states applied to a root folder, checked, and made anonymous."""
