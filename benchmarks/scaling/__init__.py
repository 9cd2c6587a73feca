"""How time and storage grow with the number of turns, owners and reminders."""
