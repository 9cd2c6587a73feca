"""In-memory and loopback replacements for the services that tactful talks to."""
