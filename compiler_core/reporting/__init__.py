"""What a job tells of itself: the report and the pass log."""
