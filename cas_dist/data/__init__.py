"""Questions and passages: their records, their files, their splits and a generated world."""
