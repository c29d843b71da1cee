"""What vulnerability scanners found: reading their reports, and keeping the findings."""
