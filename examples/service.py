"""Detection over HTTP, for programs on this machine. To reach further, put a proxy with a login before it.

python service.py builtin 8000
curl --data-binary @photo.jpg http://127.0.0.1:8000
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ssdcli import Detector, SsdError

MAX_BYTES = 50_000_000
detector = Detector.load(sys.argv[1])


class Handler(BaseHTTPRequestHandler):
    timeout = 30

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > MAX_BYTES:
            return self.answer(
                413, {"error": f"Send a picture of at most {MAX_BYTES} bytes, with its length."}
            )
        try:
            found = detector(self.rfile.read(int(length)))
        except SsdError as error:
            return self.answer(400, {"error": str(error)})
        rows = zip(found.names, found.scores.tolist(), found.boxes.tolist(), strict=True)
        self.answer(200, [{"label": label, "score": score, "box": box} for label, score, box in rows])

    def answer(self, status: int, content: object) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler)
print(f"Listening on http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
