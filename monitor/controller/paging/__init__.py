"""Calls people: the pages in Slack, the metrics behind the alerts that page, and what each says."""
