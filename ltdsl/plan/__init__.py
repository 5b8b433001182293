"""Values as Polars expressions: in one lazy plan, or computed as a fit asks for them."""
