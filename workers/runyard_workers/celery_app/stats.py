"""Keeps secrets out of `inspect stats`, which Flower's worker page shows.

Celery hides the broker's password, but not the Sentinels' or that of a TLS key.
"""

from typing import Any

from celery.app.utils import filter_hidden_settings
from celery.worker.control import inspect_command


def replace_stats_command() -> None:
    inspect_command()(stats)


def stats(state: Any, **_: Any) -> Any:
    """Request worker statistics/information."""
    report = state.consumer.controller.stats()
    if isinstance(report.get("broker"), dict):
        report["broker"] = filter_hidden_settings(report["broker"])
    return report
