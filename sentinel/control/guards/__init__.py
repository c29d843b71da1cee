"""What stands between a request and its job: guards on text, budgets, approvals and pauses."""
