"""Rows that are related, such as copies or the visits of one patient, and so must stay on one side of every split."""
