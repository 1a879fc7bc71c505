"""Settings: their schema, the recipes, the plan that a run follows, and the card that weights carry."""
