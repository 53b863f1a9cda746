"""Pure functions from a simplified copy to a frozen, printable plan that holds no pointers."""
