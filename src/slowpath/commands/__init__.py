"""The verbs. Each chooses passes and a policy, and fills in a report."""
