"""Pages people about incidents: the messages in Slack, and the metrics behind the alerts that page."""
