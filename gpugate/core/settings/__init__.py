"""The settings. Helm values and the settings file have this one shape; see `root.Settings`."""
