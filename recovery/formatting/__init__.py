"""Output formatting: rounded numbers, display names, and tables as plain text or markup."""
