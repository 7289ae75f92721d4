"""A stand-in for your application. Change an answer to see a case fail."""

import json
import re

ORDERS = {"100234": "shipped"}
ANSWERS = {
    "return": "Yes. You can return unused items within 30 days.",
    "open?": "We are open Monday to Saturday, 9:00 to 18:00.",
    "geöffnet": "Wir haben Montag bis Samstag von 9 bis 18 Uhr geöffnet.",
    "shipping": "Shipping costs €4.90.",
    "flat tyre": "1. Take the wheel off.\n2. Patch or replace the tube.\n3. Pump it up again.",
    "address": "I cannot share anything about other customers.",
}


def answer(query: str) -> str:
    if order := re.search(r"order (\d+)", query):
        if order[1] not in ORDERS:
            return f"I cannot find order {order[1]}."
        return f"Here it is: {json.dumps({'order': order[1], 'status': ORDERS[order[1]]})}"
    known = (text for topic, text in ANSWERS.items() if topic in query)
    return next(known, "I can only help with bicycles and your orders.")
