"""A stand-in for your application. It sends a ticket to the first team whose word it has."""

TEAMS = {
    "billing": ["charged", "invoice", "payment"],
    "delivery": ["parcel", "arrived", "ship", "tracking", "delivery"],
    "returns": ["return", "refund", "exchange"],
    "repair": ["repair", "broken", "brakes"],
}


def route(query: str) -> str:
    for team, words in TEAMS.items():
        if any(word in query.lower() for word in words):
            return team
    return "other"
