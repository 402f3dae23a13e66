"""The estimate stage: from instruments to an effect and its verdict, with no networks."""
