"""An experiment's folder: its records, and the CSV files made from them. No torch."""
