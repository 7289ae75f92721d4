import os


def answer(id):
    with open("calls.log", "a") as log:
        log.write(f"{id}\n")
    if id < int(os.environ.get("DOWN", 0)):
        raise ConnectionError("backend down")
    return f"no idea about {id}" if id < int(os.environ.get("BROKEN", 0)) else f"the answer is number {id}"


def chat(messages):
    answer(int(messages[0]["content"]))
    return "noted"
