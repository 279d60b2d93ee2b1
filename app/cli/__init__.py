"""The `graphkiln` command. Each subcommand imports what it needs, so that all start quickly."""
