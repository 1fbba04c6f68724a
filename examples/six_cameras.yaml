# A rig with nuScenes' six camera names, which mmdetection3d asks for.
size: 800x450
cameras:
  CAM_FRONT: {mount: {x: 0.4, z: 1.5}, fov_deg: 65}
  CAM_FRONT_LEFT: {mount: {x: 0.2, y: 0.5, z: 1.5, yaw_deg: 55}, fov_deg: 65}
  CAM_FRONT_RIGHT: {mount: {x: 0.2, y: -0.5, z: 1.5, yaw_deg: -55}, fov_deg: 65}
  CAM_BACK_LEFT: {mount: {x: -0.3, y: 0.5, z: 1.5, yaw_deg: 110}, fov_deg: 65}
  CAM_BACK_RIGHT: {mount: {x: -0.3, y: -0.5, z: 1.5, yaw_deg: -110}, fov_deg: 65}
  CAM_BACK: {mount: {x: -1.3, z: 1.5, yaw_deg: 180}, fov_deg: 90}
lidar: {beams: 32, upper_deg: 10, lower_deg: -30, columns: 1080}
