"""Where events are sent: a module for each `type`, with `Settings` and `Sink`."""
