"""The files behind `salt://`."""
