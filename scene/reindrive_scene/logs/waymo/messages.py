"""The parts of Waymo's protobuf messages that we use, declared at run time."""

from reindrive_scene.support.protobuf import message_classes

# Enums are read as integers, and a matrix's packed floats as the bytes that they are on the wire, which NumPy views
# without a copy.
_SCHEMA = {
    "Transform": "1 transform double*",
    "Point": "1 x double, 2 y double, 3 z double",
    "Shape": "1 dims int32*",
    "Matrix": "1 data bytes, 2 shape Shape",
    "CameraCalibration": "1 name int32, 2 intrinsic double*, 3 extrinsic Transform, 4 width int32, 5 height int32, "
    "6 rolling_shutter_direction int32",
    "LaserCalibration": "1 name int32, 2 beam_inclinations double*, 3 beam_inclination_min double, "
    "4 beam_inclination_max double, 5 extrinsic Transform",
    "Context": "1 name bytes, 2 camera_calibrations CameraCalibration*, 3 laser_calibrations LaserCalibration*",
    "Velocity": "1 v_x float, 2 v_y float, 3 v_z float, 4 w_x double, 5 w_y double, 6 w_z double",
    "CameraImage": "1 name int32, 2 image bytes, 3 pose Transform, 4 velocity Velocity, 5 pose_timestamp double, "
    "6 shutter double, 7 camera_trigger_time double, 8 camera_readout_done_time double",
    "RangeImage": "2 range_image_compressed bytes, 4 range_image_pose_compressed bytes",
    "Laser": "1 name int32, 2 ri_return1 RangeImage, 3 ri_return2 RangeImage",
    "Box": "1 center_x double, 2 center_y double, 3 center_z double, 4 width double, 5 length double, "
    "6 height double, 7 heading double",
    "Label": "1 box Box, 3 type int32, 4 id bytes",
    "Lane": "2 type int32, 8 points Point*",
    "Line": "2 points Point*",
    "Crosswalk": "1 points Point*",
    "MapFeature": "1 id int64, 3 lane Lane, 4 road_line Line, 5 road_edge Line, 8 crosswalk Crosswalk",
    "Frame": "1 context Context, 2 timestamp_micros int64, 3 pose Transform, 4 images CameraImage*, 5 lasers Laser*, "
    "6 laser_labels Label*, 10 map_features MapFeature*, 11 map_pose_offset Point",
}

_CLASSES = message_classes("waymo", _SCHEMA)
Frame, Matrix = _CLASSES["Frame"], _CLASSES["Matrix"]
