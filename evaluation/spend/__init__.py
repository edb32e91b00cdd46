"""What a call may cost, and the caps that no call may pass."""
