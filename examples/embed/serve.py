"""Serves sentence embeddings from the files that export.py wrote. It needs NumPy and `tokenizers`, but not PyTorch.

python serve.py --port 8000
curl localhost:8000 -d '["A cat sat on the mat.", "It is raining."]'
"""

import argparse
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from tokenizers import Tokenizer

import lowtide

MAX_BYTES, MAX_SENTENCES = 1 << 20, 256
encoder, tokenizer = lowtide.load("encoder.so"), Tokenizer.from_file("tokenizer.json")


def embed(sentences):
    if not isinstance(sentences, list) or not all(isinstance(each, str) for each in sentences):
        raise ValueError("send a JSON list of strings")
    if not 1 <= len(sentences) <= MAX_SENTENCES:
        raise ValueError(f"send from 1 to {MAX_SENTENCES} sentences")
    batch = tokenizer.encode_batch(sentences)
    ids, mask = np.array([each.ids for each in batch]), np.array([each.attention_mask for each in batch])
    return encoder.forward(input_ids=ids, attention_mask=mask).tolist()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        try:
            if not 0 <= (size := int(self.headers.get("Content-Length", 0))) <= MAX_BYTES:
                raise ValueError(f"send at most {MAX_BYTES} bytes")
            status, answer = 200, embed(json.loads(self.rfile.read(size)))
        except (ValueError, TypeError, lowtide.Error) as error:
            status, answer = 400, {"error": str(error)}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", type=int, default=8000, help="0 takes any that is free")
with ThreadingHTTPServer(("127.0.0.1", parser.parse_args().port), Handler) as server:
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
