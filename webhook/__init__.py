"""AdmissionReview in, JSON Patch out."""
