"""An order as a Pydantic model, and the work that barrow and Taskiq both do on it."""

from datetime import UTC, datetime
from decimal import Decimal

from pydantic import BaseModel, Field

from benchmarks.programs.workload import ran

_PLACED_AT = datetime(2026, 3, 1, 12, 30, tzinfo=UTC)


class Customer(BaseModel):
    id: int
    name: str
    email: str


class Item(BaseModel):
    sku: str
    quantity: int = Field(gt=0)
    unit_price: Decimal


class Order(BaseModel):
    number: int
    customer: Customer
    items: list[Item]
    total: Decimal
    placed_at: datetime
    note: str | None = None


def make(number: int) -> Order:
    items = [
        Item(sku=f"SKU-{(number + line) % 1000:04}", quantity=line, unit_price=Decimal("19.90") + line)
        for line in (1, 2, 3)
    ]
    customer = Customer(id=number, name=f"Customer {number}", email=f"customer{number}@example.com")
    return Order(number=number, customer=customer, items=items, total=_total(items), placed_at=_PLACED_AT)


def handle(order: Order) -> None:
    """The job counts only if its items, prices and time were parsed."""
    if order.total == _total(order.items) and order.placed_at == _PLACED_AT:
        ran(order.number)


def _total(items: list[Item]) -> Decimal:
    return sum((item.quantity * item.unit_price for item in items), Decimal(0))
