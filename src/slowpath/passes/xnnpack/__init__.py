"""What XNNPACK refuses, and why."""
