"""What to report and what to assume: from comments, settings files, editors and flags."""
