"""Our small tasks, and the settings for some of other libraries."""
