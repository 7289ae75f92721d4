"""A stand-in for your application. It knows a few topics."""

ANSWERS = {
    "return": "You can return unused items within 30 days.",
    "open": "We are open from 9:00 to 18:00.",
    "shipping": "Shipping costs 4.90 euros.",
}


def answer(query: str) -> str:
    known = (text for topic, text in ANSWERS.items() if topic in query.lower())
    return next(known, "Sorry, I do not know.")
