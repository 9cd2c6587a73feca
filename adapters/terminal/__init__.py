"""The terminal adapter: an interactive chat, or plain lines through a pipe."""
