"""Training pictures made by pasting cut-out objects on pavement."""
