"""The business rules: plain synchronous SQLAlchemy, with no transport."""
