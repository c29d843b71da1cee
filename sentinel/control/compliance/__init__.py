"""What the master keeps of minions' controls: results, their history, and waivers."""
