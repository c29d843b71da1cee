"""How files, packages, services and accounts work. Functions and states share it."""
