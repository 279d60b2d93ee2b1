"""A job's life in the database, from intake to deletion, and the messages about it."""
