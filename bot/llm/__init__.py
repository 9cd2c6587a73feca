"""Calls to Claude, each within a timeout and the spending caps.

The SDK is slow to import, so import `bot.llm.client` only where a `ClaudeClient` is constructed. `responses` and
`errors` do not import the SDK.
"""
