"""Logs that py123d has converted to Arrow files, from Argoverse 2, nuPlan, PandaSet, KITTI-360, NCore and others."""
