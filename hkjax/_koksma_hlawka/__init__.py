"""The Koksma–Hlawka inequality as a bound on the gap."""
