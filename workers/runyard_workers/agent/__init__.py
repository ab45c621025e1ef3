"""The attempt loop. It knows nothing of Redis or Celery."""
