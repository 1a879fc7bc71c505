"""Cameras and web servers on the loopback address."""

import base64
import itertools
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler

import av
import numpy as np

from ssdcli.core.images import encode

PASSWORD = "s3c/r#t"
RATE = 50


@contextmanager
def serving(handler, **settings):
    """The server's `shots` counts the pictures that it has sent. Setting `hang_up` ends one connection."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads, server.shots, server.hang_up = True, 0, threading.Event()
        server.host = f"127.0.0.1:{server.server_address[1]}"
        vars(server).update(settings)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.hang_up.set()
            server.shutdown()


def shots(server):
    while not server.hang_up.is_set():
        server.shots += 1
        yield np.full((48, 64, 3), server.shots % 256, np.uint8)
        time.sleep(1 / RATE)
    server.hang_up.clear()


class Files(SimpleHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.put(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


class FilesWithoutHead(Files):
    def do_HEAD(self):
        self.send_error(405)


class FilesWithoutLength(Files):
    def send_header(self, keyword, value):
        if keyword != "Content-Length":
            super().send_header(keyword, value)


class MjpegCamera(BaseHTTPRequestHandler):
    def do_GET(self):
        is_known = (
            self.headers["Authorization"] == "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
        )
        self.send_response(200 if is_known else 401)
        self.send_header("WWW-Authenticate", 'Basic realm="camera"')
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        with suppress(ConnectionError):
            for pixels in shots(self.server) if is_known else ():
                jpeg = encode(pixels, "JPEG")
                head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
                self.wfile.write(head + jpeg + b"\r\n")

    def log_message(self, *_):
        pass


class RtspCamera(socketserver.StreamRequestHandler):
    """As much of RFC 2326 as FFmpeg asks for: MPEG-4 video, in RTP packets on the same connection."""

    DESCRIPTION = (
        "v=0\r\ns=camera\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 MP4V-ES/90000\r\na=control:video\r\n"
    )

    def handle(self):
        with suppress(ConnectionError):
            while request := list(itertools.takewhile(bytes.strip, self.rfile)):
                method, body = request[0].split()[0], self.DESCRIPTION * request[0].startswith(b"DESCRIBE")
                sequence = next(line for line in request if line.startswith(b"CSeq")).decode()
                transport = "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n" * (method == b"SETUP")
                head = f"RTSP/1.0 200 OK\r\n{sequence}{transport}Session: 1\r\nContent-Length: {len(body)}"
                self.wfile.write(f"{head}\r\n\r\n{body}".encode())
                if method == b"PLAY":
                    return self.play()

    def play(self):
        codec = av.CodecContext.create("mpeg4", "w")
        codec.width, codec.height, codec.pix_fmt, codec.framerate = 64, 48, "yuv420p", RATE
        for number, pixels in enumerate(shots(self.server)):
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts = number
            for packet in codec.encode(frame):
                rtp = struct.pack(">BBHII", 0x80, 0x80 | 96, number, number * 90000 // RATE, 1) + bytes(
                    packet
                )
                self.wfile.write(struct.pack(">cBH", b"$", 0, len(rtp)) + rtp)
