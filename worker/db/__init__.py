"""The database: its tables, connections and migrations, and the records that are not jobs."""
