"""Who may do what: the keyring and the gate."""
