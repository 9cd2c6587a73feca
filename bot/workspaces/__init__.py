"""The settings that a workspace's admins choose, and the access rules that follow from them."""
