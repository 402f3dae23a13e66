"""From the moments to the numbers that a user is shown, in the user's units."""
