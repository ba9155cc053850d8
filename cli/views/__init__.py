"""What `status`, `why` and `doctor` share."""
