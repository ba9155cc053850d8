"""The informers, and the few fields of each object that they keep. The CLI's commands use these too."""
