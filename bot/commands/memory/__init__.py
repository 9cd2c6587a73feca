"""The subcommands of `/memory`, with which members see, correct and erase their own memory."""
