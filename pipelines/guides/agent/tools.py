"""A small shop's tools. Each try gets a `state` of its own, which starts as the row's."""

from typing import Any

REFUND_DAYS = 30


def get_order(state: dict[str, Any], order: str) -> Any:
    """Looks an order up.

    Args:
        order: Its number, such as A12.
    """
    return state["orders"][order]


def refund(state: dict[str, Any], order: str) -> str:
    """Pays an order back.

    Args:
        order: Its number, such as A12.
    """
    state["orders"][order]["refunded"] = True
    return "Refunded."
