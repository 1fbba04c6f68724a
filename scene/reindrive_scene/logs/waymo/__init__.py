"""The Waymo Open Dataset's perception logs, read without TensorFlow."""
