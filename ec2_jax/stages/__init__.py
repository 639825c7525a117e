"""One module a command, and the work directory."""
