"""The worker process: it takes jobs from the queue and runs them in the sandbox."""
