"""A throwaway instance of the shop's HTTP API, standing in for your staging service."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def answer(self):
        order = self.server.orders.get(self.path.split("/")[2])
        reply = order or {"error": "There is no such order."}
        if order and self.command == "POST":
            order["status"] = "refunded"
            reply = {"refund_id": f"re_{uuid.uuid4().hex[:12]}"}
        self.send_response(200 if order else 404)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST = answer


def start(orders):
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.orders = orders
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    return server
