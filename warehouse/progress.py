"""Rate-limited progress logging."""

import logging
import time

log = logging.getLogger(__name__)


class ProgressLogger:
    """Logs at most one message per `interval_seconds`, and none during the first interval."""

    def __init__(self, interval_seconds: float = 5) -> None:
        self.interval_seconds, self.last_logged_at = interval_seconds, time.monotonic()

    def __call__(self, message: str) -> None:
        if time.monotonic() - self.last_logged_at >= self.interval_seconds:
            log.info("%s", message)
            self.last_logged_at = time.monotonic()
