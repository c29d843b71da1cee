"""All that leaves the master for other systems: events, tickets and notices."""
