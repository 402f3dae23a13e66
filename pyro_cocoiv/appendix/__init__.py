"""Who is affected, and the tables that go with an estimate when it is written up."""
