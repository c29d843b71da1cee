"""Examines a host's set-up. It mends nothing, and each finding says what would."""
