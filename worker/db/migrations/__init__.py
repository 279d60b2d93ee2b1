"""Alembic migrations; `worker.db.database` runs them at every start."""
