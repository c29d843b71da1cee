"""One module for each command, or group of commands. `main.COMMANDS` lists them all."""
