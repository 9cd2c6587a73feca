"""The subcommands of `/tactful`, with which admins change the settings of a workspace."""
