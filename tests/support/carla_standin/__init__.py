"""A kinematic stand-in for the CARLA 0.9.16 server, for tests that use the real client.

It speaks CARLA's wire protocol on 127.0.0.1, and has never been compared with a real server. Vehicles are bicycles
that snap to the nearest lane's height; collisions are reported and never resolved; its own cameras give one flat
colour; lights stay as they are set. There is no scenery, recorder or walker navigation.

Where CARLA's source shows a trap, it has the same one: a prop that is spawned turned has a wrong box, and an actor that
is gone, or dormant as in a large map, has an empty one.
"""
