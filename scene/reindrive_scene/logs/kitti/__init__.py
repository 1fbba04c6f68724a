"""KITTI's three layouts: raw drives, the odometry benchmark and the tracking benchmark."""
