"""Sets up the logs of the services: one JSON object a line, with a key for each item of a call's `extra`."""

import logging

from pythonjsonlogger.json import JsonFormatter

_JSON_KEYS = {"timestamp": "time", "levelname": "level", "name": "logger", "exc_info": "exception"}


def start_logging(level: str) -> None:
    """Sends the log records of this level and above to standard error."""
    for level_number in (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL):
        logging.addLevelName(level_number, logging.getLevelName(level_number).lower())
    handler = logging.StreamHandler()
    handler.setFormatter(
        JsonFormatter(["levelname", "name", "message"], rename_fields=_JSON_KEYS, timestamp=True)
    )
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.getLogger("urllib3").setLevel(logging.ERROR)  # urllib3 logs URLs, and a receiver's URL is secret
