"""The Celery worker. `celery -A runyard_workers.celery_app worker` serves the runtime in RUNYARD_APP."""

from typing import Any

from runyard_workers.celery_app.factory import create_celery_app

__all__ = ["create_celery_app"]


def __getattr__(name: str) -> Any:
    # Built on first use, so that importing the package reads no settings.
    if name != "app":
        raise AttributeError(name)
    globals()["app"] = app = create_celery_app()
    return app
