from structlog.testing import capture_logs

from adapters.transport.once_logger import OnceLogger


def test_a_warning_is_logged_once_per_context():
    logger = OnceLogger()
    with capture_logs() as logs:
        for channel in ("C1", "C1", "C2"):
            logger.warn_once("history_unreadable", fix="Add the scope.", channel=channel)
    assert [(log["channel"], log["fix"]) for log in logs] == [("C1", "Add the scope."), ("C2", "Add the scope.")]
