from adapters.slack.installation import Installation


def test_installation_round_trips_through_its_stored_form():
    installation = Installation("U0BOT", "xoxb-1", installed_at=1.5, refresh_token="xoxe-1", expires_at=2.5)
    stored = (
        '{"bot_user": "U0BOT", "token": "xoxb-1", "installed_at": 1.5, "refresh_token": "xoxe-1", "expires_at": 2.5}'
    )
    assert installation.to_json() == stored
    assert Installation.from_json(stored) == installation
