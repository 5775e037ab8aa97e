"""What every analysis needs of real errors: the shape of their SD, their tails, and gross errors."""
