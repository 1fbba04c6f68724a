"""Pictures, video and files for people to look at."""
