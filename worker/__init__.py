"""Jobs: their records, their files, the queue and the sandboxed run. Start at `jobs.Jobs`."""
