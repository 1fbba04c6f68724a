"""MCAP files and ROS 1 and 2 bags, through rosbags."""
