"""The messages of AlpaSim's driver service, as far as a simulator needs them. Enums are integers."""

from reindrive_scene.support.protobuf import message_classes

SERVICE = "egodriver.EgodriverService"
GLOBAL_SHUTTER = 5
ANGLE_TO_PIXELS = 2

MESSAGES = message_classes(
    "alpasim",
    {
        "Empty": "",
        "Version": "1 version_id string",
        "Vector": "1 x float, 2 y float, 3 z float",
        "Quaternion": "1 w float, 2 x float, 3 y float, 4 z float",
        "Pose": "1 vec Vector, 2 quat Quaternion",
        "PoseAtTime": "1 pose Pose, 2 timestamp_us fixed64",
        "Trajectory": "1 poses PoseAtTime*",
        "Dynamics": "1 angular_velocity Vector, 2 linear_velocity Vector, 3 linear_acceleration Vector, "
        "4 angular_acceleration Vector",
        "Pinhole": "1 principal_point_x double, 2 principal_point_y double, 3 focal_length_x double, "
        "4 focal_length_y double, 5 radial_coeffs double*, 6 tangential_coeffs double*, 7 thin_prism_coeffs double*",
        "Stretch": "1 linear_c double, 2 linear_d double, 3 linear_e double",
        "FTheta": "1 principal_point_x double, 2 principal_point_y double, 3 reference_poly int32, "
        "4 pixeldist_to_angle_poly double*, 5 angle_to_pixeldist_poly double*, 6 max_angle double, "
        "7 linear_cde Stretch",
        "Lens": "2 ftheta_param FTheta, 3 opencv_pinhole_param Pinhole, 5 logical_id string, 7 resolution_h uint32, "
        "8 resolution_w uint32, 9 shutter_type int32",
        "Camera": "1 intrinsics Lens, 2 rig_to_camera Pose, 3 logical_id string",
        "Vehicle": "3 available_cameras Camera*",
        "Rollout": "1 vehicle Vehicle",
        "Start": "1 session_uuid string, 2 random_seed fixed64, 5 rollout_spec Rollout",
        "Close": "1 session_uuid string",
        "Image": "2 frame_start_us fixed64, 3 frame_end_us fixed64, 4 image_bytes bytes, 5 logical_id string",
        "ImageRequest": "1 session_uuid string, 3 camera_image Image",
        "MotionRequest": "1 session_uuid string, 3 trajectory Trajectory, 5 dynamic_states Dynamics*",
        "Route": "1 waypoints Vector*, 2 timestamp_us fixed64",
        "RouteRequest": "1 session_uuid string, 3 route Route",
        "Drive": "1 session_uuid string, 3 time_now_us fixed64, 4 time_query_us fixed64",
        "Plan": "2 trajectory Trajectory, 4 terminate_session bool",
    },
)

METHODS = {
    "get_version": ("Empty", "Version"),
    "start_session": ("Start", "Empty"),
    "close_session": ("Close", "Empty"),
    "submit_image_observation": ("ImageRequest", "Empty"),
    "submit_egomotion_observation": ("MotionRequest", "Empty"),
    "submit_route": ("RouteRequest", "Empty"),
    "drive": ("Drive", "Plan"),
}
"""The request and the answer of each."""
