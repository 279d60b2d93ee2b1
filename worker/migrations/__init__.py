"""Alembic migrations; `worker.database` runs them at every start."""
