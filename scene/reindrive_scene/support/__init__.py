"""What every package needs and no part of driving: errors, files, YAML and threads."""
