"""Prints what `amaranet run ... --publish 5560` sends: python subscriber.py [ENDPOINT [FRAMES]]."""

import itertools
import sys

import zmq

from amaranet.vision.messages import Meta

socket = zmq.Context().socket(zmq.SUB)
socket.subscribe(b"")
socket.connect(sys.argv[1] if len(sys.argv) > 1 else "tcp://127.0.0.1:5560")
print("Listening.", flush=True)

for _ in range(int(sys.argv[2])) if len(sys.argv) > 2 else itertools.count():
    message, jpeg = socket.recv_multipart()
    meta = Meta.FromString(message)
    print(f"frame {meta.frame_id}: {len(jpeg):,} bytes of JPEG")
    for found in meta.data.structure_perception.obstacles_raws[0].obstacle:
        name, box = found.property_name[0], found.rect
        print(f"  {name} {found.conf:.0f}%: {box.left:.0f} {box.top:.0f} {box.right:.0f} {box.bottom:.0f}")
