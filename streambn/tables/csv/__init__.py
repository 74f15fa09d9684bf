"""The syntax of CSV and TSV."""
