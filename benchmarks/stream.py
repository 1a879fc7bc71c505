"""Delay and memory on a live RTSP stream, whose server is killed and started again. Needs `mediamtx`.

The camera writes the time into each frame. The reader is slower than the camera, so frames must be dropped.
"""

import argparse
import multiprocessing
import socket
import statistics
import subprocess
import tempfile
import time
import warnings
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
import psutil

from ssdcli import Detector, Tracker
from ssdcli.core.images import read_picture
from ssdcli.core.resizing import resize
from ssdcli.zoo.locate import SAMPLES

RATE, BITS, CELL, READER_PAUSE = 15, 32, 20, 0.15
SETTINGS = """
logLevel: error
rtspAddress: 127.0.0.1:{port}
rtspTransports: [tcp]
paths: {{camera: }}
""" + "".join(f"{server}: false\n" for server in ("rtmp", "hls", "webrtc", "srt"))


def clock():
    return round(time.monotonic() * 1000) % 2**BITS


def camera(address):
    photo = resize(read_picture(SAMPLES / "cat.jpg").pixels, (BITS * CELL, 360))
    with av.open(address, "w", format="rtsp", options={"rtsp_transport": "tcp"}) as output:
        stream = output.add_stream("libx264", RATE, {"tune": "zerolatency", "preset": "ultrafast", "g": "15"})
        stream.height, stream.width = photo.shape[:2]
        while True:
            time.sleep(-time.monotonic() % (1 / RATE))
            photo[:CELL] = (255 * (clock() >> np.arange(BITS) & 1)).repeat(CELL)[:, None]
            output.mux(stream.encode(av.VideoFrame.from_ndarray(photo)))


@contextmanager
def serving(settings, address):
    server = subprocess.Popen(["mediamtx", settings], cwd=settings.parent)
    sender = multiprocessing.get_context("spawn").Process(target=camera, args=(address,))
    try:
        time.sleep(1)
        sender.start()
        time.sleep(4)
        yield
    finally:
        sender.kill()
        server.kill()
        server.wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    minutes = parser.parse_args().minutes
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address, delays, memory = f"rtsp://127.0.0.1:{port}/camera", defaultdict(list), {}
    warnings.simplefilter("always")
    results = Detector.load("builtin").stream(address, tracker=Tracker())
    with tempfile.TemporaryDirectory() as folder:
        settings = Path(folder, "mediamtx.yml")
        settings.write_text(SETTINGS.format(port=port))
        began = time.monotonic()
        for until in 30 * minutes, 60 * minutes:
            with serving(settings, address):
                while (now := time.monotonic() - began) < until:
                    bits = next(results).source[CELL // 2, CELL // 2 :: CELL, 1] > 127
                    minute = int(now // 60) + 1
                    delays[minute].append((clock() - int(bits @ 2 ** np.arange(BITS))) % 2**BITS)
                    memory[minute] = psutil.Process().memory_info().rss / 1e6
                    time.sleep(READER_PAUSE)
    results.close()
    for minute, own in delays.items():
        late = statistics.median(own)
        print(f"minute {minute}: {len(own)} results, {late:.0f} ms late, {memory[minute]:.0f} MB")


if __name__ == "__main__":
    main()
