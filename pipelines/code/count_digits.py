"""A command metric: one JSON line in, one out, with the same id. Any language can do this."""

import json
import sys

for line in sys.stdin:
    request = json.loads(line)
    digits = sum(character.isdigit() for character in request["row"]["response"])
    print(json.dumps({"id": request["id"], "result": digits}), flush=True)
