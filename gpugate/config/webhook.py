"""Moved to `services.py`."""

from gpugate.config.services import TlsSettings, WebhookSettings

__all__ = ["TlsSettings", "WebhookSettings"]
