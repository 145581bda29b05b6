"""Tables of text as people save them: their headers, numbers and dates, and catalogues of events."""
