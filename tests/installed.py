"""Records a program with the `bodycut` that is on the path, against a provider on loopback."""

import http.server
import os
import subprocess
import threading

REQUEST = b'{"model":"m","messages":[{"role":"user","content":"Hi"}]}'
PROGRAM = f"""
import os, urllib.request
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", {REQUEST!r}).read()
"""


class Provider(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-length", "2")
        self.end_headers()
        self.wfile.write(b"{}")


server = http.server.HTTPServer(("127.0.0.1", 0), Provider)
threading.Thread(target=server.serve_forever, daemon=True).start()
for name in ["OPENAI", "ANTHROPIC", "GOOGLE_GEMINI"]:
    os.environ[f"{name}_BASE_URL"] = f"http://127.0.0.1:{server.server_port}"
subprocess.run(["bodycut", "run", "--", "python", "-c", PROGRAM], check=True)
assert REQUEST in subprocess.check_output(["bodycut", "cat"]).splitlines()
print("the installed bodycut recorded a program")
