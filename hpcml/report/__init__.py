"""The report page, made from stored results alone."""
