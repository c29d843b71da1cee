"""Where tickets and notices are sent: a module for each `type`, with `Settings` and `Desk`."""
